package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/hosts"
)

// The decisions.
const (
	Allow = "allow"
	Ask   = "ask"
	Deny  = "deny"
)

// Default is the Rule of a verdict that no rule made.
const Default = "default"

// maxText bounds what a verdict repeats of a call or of the rules.
const maxText = 200

var strictness = map[string]int{Allow: 0, Ask: 1, Deny: 2}

// Policy is a set of rules. It is safe for concurrent use.
type Policy struct {
	rules    []rule
	fallback string
	most     contracts.Approvals
}

// Call is a request, and where it comes from.
type Call struct {
	Project, Agent string
	// Workspace is the absolute path of the thread's folder.
	Workspace string
	// Lineage lists the agents that Agent works for.
	Lineage []string
	// Approvals is how much the thread asks. It is empty outside a whole sandbox.
	Approvals contracts.Approvals
	// Granted has the remembered approvals for the call's [Prefixes].
	Granted map[string]Grant
	contracts.Ask
}

// Verdict is what the policy says of a call.
type Verdict struct {
	Decision string `json:"decision"`
	// Rule names the rule that decided, or all those that an allow needed.
	Rule   string `json:"rule"`
	Reason string `json:"reason,omitempty"`
	// Forbidden says that a deny rule matched, which no grant may override.
	Forbidden bool   `json:"forbidden"`
	Parts     []Part `json:"parts"`
}

// Part is the verdict on one command, redirect or path of a call.
type Part struct {
	Text     string `json:"text"`
	Decision string `json:"decision"`
	Rule     string `json:"rule"`
	Reason   string `json:"reason,omitempty"`
}

// New returns the policy of a configuration that config.Load has checked. An empty Most is ask.
func New(cfg config.Approval) *Policy {
	p := &Policy{fallback: cmp.Or(cfg.Default, Ask), most: cmp.Or(contracts.Approvals(cfg.Most), contracts.ApprovalsAsk)}
	for i, r := range cfg.Rules {
		p.rules = append(p.rules, newRule(r, i+1))
	}
	return p
}

// Judge decides a call.
func (p *Policy) Judge(call Call) Verdict {
	steps := followLinks(stepsOf(call), call)
	if !exceeds(call.Approvals, p.most) {
		return p.strictest(call, steps)
	}
	clamped := call
	clamped.Approvals = p.most
	v := p.strictest(clamped, steps)
	if v.Decision == Ask && p.strictest(call, steps).Decision == Allow {
		v.Reason = fmt.Sprintf("`approvals: %s` would allow this, but `approval.most` in the configuration is %s",
			call.Approvals, p.most)
	}
	return v
}

// strictest judges a call as that of its agent, and of each that the agent works
// for. No agent can therefore get past its own rules by delegating.
func (p *Policy) strictest(call Call, steps []step) Verdict {
	verdict := p.judgeAsAgent(call, steps)
	for _, call.Agent = range call.Lineage {
		v := p.judgeAsAgent(call, steps)
		if strictness[v.Decision] > strictness[verdict.Decision] || v.Forbidden && !verdict.Forbidden {
			verdict = v
		}
	}
	return verdict
}

func (p *Policy) judgeAsAgent(call Call, steps []step) Verdict {
	rules := slices.DeleteFunc(slices.Clone(p.rules), func(r rule) bool { return !r.covers(call) })
	switch {
	case call.Kind != contracts.KindApproval:
		// What the agent waits for is a value, which only a person or a client can give.
		rules = slices.DeleteFunc(rules, func(r rule) bool { return r.Tool == "" })
		return denyOrAsk(rules, call, cmp.Or(call.Tool, call.Title), "")
	case call.Plan != "":
		// Whoever asked for a plan wants to read it before it is carried out.
		return denyOrAsk(rules, call, call.Title, "a plan is for a person to approve")
	case call.Host != "":
		return conclude([]Part{p.judgeHost(rules, call)})
	}
	var parts []Part
	seen := map[Part]bool{}
	for _, s := range steps {
		if part, counts := p.judge(rules, s, call); counts && !seen[part] {
			parts, seen[part] = append(parts, part), true
		}
	}
	return conclude(parts)
}

// denyOrAsk judges a call that no rule may allow. The reason is that for asking.
func denyOrAsk(rules []rule, call Call, text, reason string) Verdict {
	s := step{text: text, kind: kindOf(call)}
	for _, r := range rules {
		if r.Decision == Deny && r.reaches(s, call.Workspace) == surely {
			return conclude([]Part{s.part(Deny, r.label, r.Reason)})
		}
	}
	return conclude([]Part{s.part(Ask, Default, reason)})
}

// judge decides a step. One that is only glimpsed counts only if a rule objects.
func (p *Policy) judge(rules []rule, s step, call Call) (part Part, counts bool) {
	var asks, might, allows *rule
	var mightDeny bool
	for i := range rules {
		r := &rules[i]
		if r.Decision == Allow {
			if allows == nil && r.allows(s, call.Workspace) {
				allows = r
			}
			continue
		}
		switch reach := r.reaches(s, call.Workspace); {
		case reach == surely && r.Decision == Deny:
			return s.part(Deny, r.label, r.Reason), true
		case reach == surely:
			asks = cmp.Or(asks, r)
		case reach == perhaps:
			might, mightDeny = cmp.Or(might, r), mightDeny || r.Decision == Deny
		}
	}
	if len(call.Granted) > 0 && !mightDeny {
		if grant, ok := call.Granted[s.prefix()]; ok {
			return s.part(Allow, grant.Rule, grant.Reason), true
		}
	}
	switch {
	case asks != nil:
		return s.part(Ask, asks.label, asks.Reason), true
	case might != nil:
		doubt := cmp.Or(s.doubt, "a part of it is known only when it runs")
		if s.argument != nil && s.file.exact {
			doubt = "the command may change " + contracts.Abridge(s.file.text, maxText)
		}
		// The command that has an argument gets the default itself.
		if p.fallback == Deny && (s.argument == nil || mightDeny) {
			return s.part(Deny, Default, doubt), true
		}
		return s.part(Ask, might.label, "the rule might apply: "+doubt), true
	case s.glimpsed:
		return Part{}, false
	case allows != nil:
		return s.part(Allow, allows.label, allows.Reason), true
	case p.fallback == Ask && call.spares(s):
		return s.part(Allow, "approvals: "+string(call.Approvals), ""), true
	}
	return s.part(p.fallback, Default, cmp.Or(s.doubt, contracts.Abridge(s.note, maxText))), true
}

// conclude takes the strictest part, and of equals the first that a rule decided.
func conclude(parts []Part) Verdict {
	weight := func(p Part) int {
		if p.Rule == Default {
			return 2 * strictness[p.Decision]
		}
		return 2*strictness[p.Decision] + 1
	}
	top := slices.MaxFunc(parts, func(a, b Part) int { return weight(a) - weight(b) })
	v := Verdict{Decision: top.Decision, Rule: top.Rule, Reason: top.Reason, Parts: parts}
	v.Forbidden = v.Decision == Deny && v.Rule != Default
	if v.Decision == Allow {
		var needed []string
		for _, part := range parts {
			if !slices.Contains(needed, part.Rule) {
				needed = append(needed, part.Rule)
			}
		}
		v.Rule = contracts.Abridge(strings.Join(needed, ", "), maxText)
	}
	return v
}

// reach is how certain it is that a deny or ask rule applies.
type reach int

const (
	never reach = iota
	perhaps
	surely
)

type rule struct {
	config.Rule
	// label names the rule in verdicts.
	label   string
	command commandPattern
	glob    glob
	host    hostPattern
}

func newRule(r config.Rule, position int) rule {
	label := r.Name
	// A rule that passed for the default would lose its hold over grants.
	if label == "" || label == Default {
		label = fmt.Sprintf("rule %d (%s)", position, describe(r))
	}
	label = contracts.Abridge(label, maxText)
	return rule{
		Rule: r, label: label, command: newCommandPattern(r.Command), glob: newGlob(r.Path), host: newHostPattern(r.Host),
	}
}

func describe(r config.Rule) string {
	words := []string{r.Decision}
	for _, field := range [][2]string{
		{"project", r.Project},
		{"agent", r.Agent},
		{"tool", r.Tool},
		{"kind", r.Kind},
		{"path", r.Path},
		{"command", r.Command},
		{"host", r.Host},
	} {
		if field[1] != "" {
			words = append(words, field[0]+": "+field[1])
		}
	}
	return strings.Join(words, " ")
}

// covers checks the conditions that are the same for all steps of a call.
func (r *rule) covers(call Call) bool {
	return fits(r.Project, call.Project) && fits(r.Agent, call.Agent) && (r.Tool == "" || namesTool(r.Tool, call.Tool))
}

// namesTool matches a glob in which / is a character like any other. None names a tool that has no name.
func namesTool(pattern, tool string) bool {
	plain := func(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
	return pattern == tool || tool != "" && doublestar.MatchUnvalidated(plain(pattern), plain(tool))
}

func fits(condition, value string) bool { return cmp.Or(condition, value) == value }

// allows is the strict match, for allow rules.
func (r *rule) allows(s step, workspace string) bool {
	switch {
	case s.opaque || !fits(r.Kind, s.kind):
		return false
	case s.host != nil || r.Host != "":
		return s.host != nil && r.host.Matches(*s.host)
	case s.redirect && (r.Kind == "" || r.Path == ""):
		return false
	case r.Command == "" && r.Path == "":
		return true
	case s.doubt != "":
		return false
	case r.Command != "":
		return r.Path == "" && r.command.allows(s.env, s.words)
	}
	return s.file != nil && r.glob.allows(*s.file, workspace)
}

// reaches is the wide match, for deny and ask rules.
func (r *rule) reaches(s step, workspace string) reach {
	switch {
	case r.Host != "" && s.host == nil:
		return never
	case r.Host != "":
		return r.host.reaches(*s.host)
	case s.argument != nil:
		return r.reachesArgument(s, workspace)
	case !fits(r.Kind, s.kind) && (!s.redirect || r.Kind != kindExecute):
		// What cannot be read of a command may hold a redirect.
		if s.opaque && s.kind == kindExecute && (r.Kind == kindEdit || r.Kind == kindRead) {
			return perhaps
		}
		return never
	case r.Path == "" && s.glimpsed && s.file != nil && !s.redirect:
		return never // The command that has the path answers to such a rule.
	case r.Command == "" && r.Path == "":
		return surely
	case s.opaque && (r.Command == "" || s.kind == kindExecute):
		return perhaps
	case r.Command != "":
		return r.command.reaches(s.env, s.words)
	case s.file != nil:
		return r.glob.reaches(*s.file, workspace)
	}
	return never
}

// The kinds of call that get special treatment.
const (
	kindExecute = "execute"
	kindEdit    = "edit"
	kindRead    = "read"
	kindSearch  = "search"
	kindFetch   = "fetch"
)

var (
	changeKinds = []string{kindEdit, "delete", "move"}
	// fileKinds touch a file, whether or not the agent says which.
	fileKinds = append([]string{kindRead}, changeKinds...)
)

// step is one thing that a call does.
type step struct {
	text string
	kind string

	// words are a program and its arguments, and env the assignments before it.
	words []word
	env   []word
	// file is the path that the step touches, if it touches one.
	file *word
	// redirect marks a file that a command opens.
	redirect bool
	// argument is set for a file that a command may be given.
	argument *argument
	// opens is the path of either as the system gets it, and note says if that leads elsewhere.
	opens, note string
	// host is where the step connects to.
	host *hosts.Host

	// doubt says why no command or path rule can allow the step.
	doubt string
	// opaque steps could do anything, and no rule at all allows them.
	opaque bool
	// glimpsed steps are there for deny and ask rules alone. Another step
	// answers for them: `sudo ls` for its `ls`, and `ls` for `env ls`.
	glimpsed bool
}

func (s step) part(decision, rule, reason string) Part {
	return Part{Text: contracts.Abridge(s.text, maxText), Decision: decision, Rule: rule, Reason: reason}
}

func kindOf(call Call) string {
	if slices.Contains(config.ToolKinds, call.ToolKind) {
		return call.ToolKind
	}
	return "other"
}

// stepsOf takes a call apart. At least one of the steps is more than glimpsed.
func stepsOf(call Call) (steps []step) {
	kind := kindOf(call)
	title := cmp.Or(call.Title, call.Tool, kind)
	if kind == kindExecute || call.Command != "" {
		steps = readCommand(call)
	}
	for _, name := range call.Paths {
		file := pathWord(name).under(call.Workspace)
		steps = append(steps, step{text: file.text, kind: kind, file: &file, glimpsed: kind == kindExecute})
	}
	switch {
	case kind == kindExecute || len(call.Paths) > 0:
	case slices.Contains(fileKinds, kind):
		steps = append(steps, step{text: title, kind: kind, file: &word{}, doubt: "the call names no path"})
	default:
		steps = append(steps, step{text: title, kind: kind})
	}
	if call.Cut {
		steps = append(steps, step{text: title, kind: kind, opaque: true, doubt: "the call is too large to be seen whole"})
	}
	return steps
}

// systemFolders hold programs that only the machine's owner can replace.
var systemFolders = []string{"/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/"}

// trustedName gives /usr/bin/ls as ls, and leaves ./ls as it is.
func trustedName(program string) string {
	if dir, name := path.Split(program); slices.Contains(systemFolders, dir) {
		return name
	}
	return program
}

// anyName gives what a program is called, wherever it is and in whichever case.
func anyName(program string) string { return strings.ToLower(path.Base(program)) }

// commandPattern is a rule's command.
type commandPattern struct {
	config.CommandPattern
	// options and operands divide the arguments. -rf counts as -r and -f.
	options, operands []string
}

func newCommandPattern(text string) commandPattern {
	parsed, err := config.ParseCommand(text)
	if err != nil {
		return commandPattern{}
	}
	p := commandPattern{CommandPattern: parsed}
	for _, arg := range p.Words[min(1, len(p.Words)):] {
		switch {
		case isCluster(arg):
			for _, letter := range arg[1:] {
				p.options = append(p.options, "-"+string(letter))
			}
		case isOption(arg):
			p.options = append(p.options, arg)
		default:
			p.operands = append(p.operands, arg)
		}
	}
	return p
}

func isOption(arg string) bool { return len(arg) > 1 && (arg[0] == '-' || arg[0] == '+') }

// isCluster tells -rf from -delete, by its length alone.
func isCluster(arg string) bool {
	return isOption(arg) && arg[0] == '-' && arg[1] != '-' && len(arg) <= 5
}

// allows wants the pattern's own assignments and words, in their order.
func (p commandPattern) allows(env, words []word) bool {
	n := len(p.Words)
	if len(words) == 0 || len(words) < n || len(words) > n && !p.Open || !slices.EqualFunc(env, p.Env, word.is) {
		return false
	}
	if n == 0 {
		return p.Open
	}
	named := words[0].is(p.Words[0]) || words[0].exact && trustedName(words[0].text) == p.Words[0]
	return named && slices.EqualFunc(words[1:n], p.Words[1:], word.is)
}

// reaches finds the pattern's options anywhere, and its operands between options.
func (p commandPattern) reaches(env, words []word) reach {
	switch {
	case len(words) == 0:
		return never
	case len(p.Words) == 0:
		return surely
	case anyName(words[0].text) != anyName(p.Words[0]):
		return never
	case p.matches(env, words[1:], false):
		return surely
	case p.matches(env, words[1:], true):
		return perhaps
	}
	return never
}

// matches, when guessing, lets each word that is not exact be what suits the pattern.
func (p commandPattern) matches(env, args []word, guessing bool) bool {
	for _, want := range p.Env {
		if !slices.ContainsFunc(env, func(w word) bool { return w.is(want) || guessing && w.mayBe(want) }) {
			return false
		}
	}
	for _, want := range p.options {
		if !slices.ContainsFunc(args, func(w word) bool { return w.hasOption(want) || guessing && w.mayBeOption() }) {
			return false
		}
	}
	// found[n] says that the arguments so far can be read as the first n operands.
	last := len(p.operands)
	found, next := make([]bool, last+1), make([]bool, last+1)
	found[0] = true
	var afterOption bool
	for _, arg := range args {
		option := isOption(arg.text) || guessing && arg.mayBeOption()
		vanishes := guessing && arg.many
		for n := range next {
			// Which options take a value is not known, so any may.
			value := afterOption && n < last
			next[n] = found[n] && (option || value || vanishes || n == last && p.Open)
			if n > 0 && (found[n-1] || vanishes && next[n-1]) {
				want := p.operands[n-1]
				next[n] = next[n] || arg.exact && path.Clean(arg.text) == path.Clean(want) || guessing && arg.mayBe(want)
			}
		}
		found, next = next, found
		afterOption = option && !strings.Contains(arg.text, "=")
	}
	return found[last]
}

func (w word) hasOption(want string) bool {
	if len(want) == 2 && want[0] == '-' && isOption(w.prefix) && w.prefix[1] != '-' {
		return strings.Contains(w.prefix[1:], want[1:])
	}
	return w.is(want) || strings.HasPrefix(w.prefix, want+"=")
}

func (w word) mayBeOption() bool { return !w.exact && (w.prefix == "" || w.prefix[0] == '-') }

// glob is a rule's path.
type glob string

func newGlob(pattern string) glob {
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	return glob(path.Clean(pattern))
}

func (g glob) allows(file word, workspace string) bool {
	name, inside := file.text, true
	if !path.IsAbs(string(g)) {
		name, inside = within(workspace, name)
	}
	return file.exact && inside && doublestar.MatchUnvalidated(string(g), name)
}

// reaches ignores case, as some file systems do.
func (g glob) reaches(file word, workspace string) reach {
	pattern, name := strings.ToLower(string(g)), strings.ToLower(file.text)
	relative, inside := within(strings.ToLower(workspace), name)
	var matches bool
	switch {
	case path.IsAbs(pattern):
		matches = doublestar.MatchUnvalidated(pattern, name)
	case strings.HasPrefix(pattern, "**/") || !path.IsAbs(workspace):
		matches = doublestar.MatchUnvalidated("**/"+pattern, strings.TrimPrefix(name, "/"))
	default:
		matches = inside && doublestar.MatchUnvalidated(pattern, relative)
	}
	switch {
	case matches && name != "":
		return surely
	case !file.exact:
		return perhaps
	}
	return never
}

// within returns a clean path relative to a folder, if it is in that folder.
func within(dir, name string) (relative string, inside bool) {
	if !path.IsAbs(dir) {
		return "", false
	}
	dir = path.Clean(dir)
	if dir == name {
		return ".", true
	}
	return strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// pathWord takes a path from a tool call. Some tools expand a leading ~.
func pathWord(name string) word {
	return word{text: name, exact: name != "" && name[0] != '~' && !strings.ContainsRune(name, 0)}
}

// under makes a path clean and absolute. It is not exact if that takes a folder
// that is unknown, or if it is too long for the node to have followed its links.
func (w word) under(dir string) word {
	if path.IsAbs(w.text) || !w.exact && strings.HasPrefix(w.text, "~") {
		dir = ""
	}
	name := path.Join(dir, w.text)
	exact := w.exact && path.IsAbs(name) && len(dir)+len(w.text) < maxPath
	if strings.HasPrefix(name, "~") {
		name = "/" + name
	}
	return word{text: name, exact: exact}
}
