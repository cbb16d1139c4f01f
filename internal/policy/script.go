package policy

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const (
	// maxCommand is the longest command that is read.
	maxCommand = 32 << 10
	// maxDepth bounds wrappers within wrappers, and maxWork the bytes that are
	// read again inside them. The parser bounds the nesting of syntax.
	maxDepth = 16
	maxWork  = 8 * maxCommand
)

// reader collects the steps of one command.
type reader struct {
	steps []step
	// redirects and files, which arguments name, have yet to be located.
	redirects, files []step
	places           places
	work             int
}

// frame is a script that is being read, and how it came to be run.
type frame struct {
	*reader
	source string
	depth  int
	// glimpsed is set inside a wrapper that allow rules do not see through.
	glimpsed bool
	// repeats is set in loops and functions.
	repeats bool
}

func readCommand(call Call) []step {
	f := frame{reader: &reader{places: startIn(call)}}
	if len(call.Command) > maxCommand {
		f.opaque(call.Command, "the command is longer than 32 KiB")
	}
	f.script(call.Command[:min(len(call.Command), maxCommand)])
	return f.places.settle(f.steps, f.redirects, f.files, call.Workspace)
}

func (f frame) add(s step) {
	s.kind, s.glimpsed = kindExecute, s.glimpsed || f.glimpsed
	f.steps = append(f.steps, s)
}

func (f frame) opaque(text, why string) {
	f.steps = append(f.steps, step{text: text, kind: kindExecute, opaque: true, doubt: why})
}

func (f frame) script(source string) {
	before := len(f.steps)
	stmts, err := f.parse(source)
	if err != nil {
		f.opaque(source, "it does not parse: "+err.Error())
		f.salvage(source)
	} else if strange := outsideSubset(source, stmts); strange != "" {
		f.opaque(strange, "shells may read it differently, or run what it expands to")
		f.salvage(source)
	}
	if !f.glimpsed && !slices.ContainsFunc(f.steps[before:], func(s step) bool { return !s.glimpsed }) {
		f.opaque(source, "there is no command")
	}
}

// parse reads statements up to the first error, as a shell runs them.
func (f frame) parse(source string) (stmts []*syntax.Stmt, err error) {
	f.source = source
	parser := syntax.NewParser(syntax.KeepComments(true))
	for stmt, failure := range parser.StmtsSeq(strings.NewReader(source)) {
		if err = cmp.Or(err, failure); err == nil {
			stmts = append(stmts, stmt)
		}
	}
	// A here-document is filled in after its statement has been handed over.
	for _, stmt := range stmts {
		syntax.Walk(stmt, f.visit)
	}
	return stmts, err
}

var (
	separator = regexp.MustCompile("[;&|()`\n]")
	keywords  = regexp.MustCompile(`^(\s*(if|then|elif|else|while|until|do|[{!])\s)+`)
)

// salvage looks for denied commands in a script that is not understood. It
// heeds no quotes, and reads each continuation both as one and as a line's end.
func (f frame) salvage(source string) {
	f.glimpsed = true
	seen := map[string]bool{}
	for _, piece := range separator.Split(source+"\n"+strings.ReplaceAll(source, "\\\n", ""), -1) {
		if seen[piece] {
			continue
		}
		seen[piece] = true
		piece = keywords.ReplaceAllString(piece, "")
		for _, closing := range []string{"", `'`, `"`} {
			if _, err := f.parse(piece + closing); err == nil {
				break
			}
		}
	}
}

const (
	setsVariable = "it sets a variable, which can change what runs"
	evaluates    = "it evaluates a variable, which can hold a command"
)

var (
	lowerCase = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
	// zsh ties path to PATH, and some settings are spelled in lower case.
	setting = regexp.MustCompile(`^npm_|(path|proxy)$`)
)

// isScratch says that no program is known to heed a variable.
func isScratch(name string) bool { return lowerCase.MatchString(name) && !setting.MatchString(name) }

// visit adds the steps of one node.
func (f frame) visit(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.Stmt:
		if call, ok := node.Cmd.(*syntax.CallExpr); ok {
			f.call(call, node.Redirs)
		} else if node.Cmd == nil {
			f.doubt(node, "it is a redirect with no command")
		}
	case *syntax.Redirect:
		f.redirect(node)
	case *syntax.ForClause, *syntax.WhileClause:
		return f.loop(node)
	case *syntax.FuncDecl:
		f.doubt(node, "it defines a function, which can change what runs")
		f.repeats = true
		syntax.Walk(node.Body, f.visit)
		return false
	case *syntax.WordIter:
		if !isScratch(node.Name.Value) {
			f.doubt(node, setsVariable)
		}
	case *syntax.DeclClause:
		words := []word{{text: node.Variant.Value, exact: true}, {many: true}}
		f.add(step{text: excerpt(f.source, node), words: words, doubt: setsVariable})
	case *syntax.TimeClause, *syntax.TestClause:
		f.doubt(node, "it is shell syntax that no command rule can name")
	}
	return true
}

func (f frame) doubt(node syntax.Node, why string) {
	f.add(step{text: excerpt(f.source, node), doubt: why})
}

// loop walks a loop anew, unless it is known already that what is in it repeats.
func (f frame) loop(node syntax.Node) (descend bool) {
	if f.repeats {
		return true
	}
	f.repeats = true
	syntax.Walk(node, f.visit)
	return false
}

func (f frame) call(call *syntax.CallExpr, redirects []*syntax.Redirect) {
	var c command
	for _, assign := range call.Assigns {
		name := assign.Name.Value + "="
		value := spell(f.source, assign.Value)
		text := excerpt(f.source, assign)
		plain := text == name || strings.HasPrefix(text, name) && assign.Value != nil
		c.env = append(c.env, word{text: name + value.text, exact: value.exact && plain, prefix: name + value.prefix})
		if !plain && !assign.Append {
			f.opaque(excerpt(f.source, assign), evaluates)
		}
	}
	for _, arg := range call.Args {
		c.words = append(c.words, spell(f.source, arg))
	}
	for _, r := range redirects {
		if r.Hdoc != nil {
			c.input = spell(f.source, r.Hdoc).text
		} else if r.Op == syntax.WordHdoc {
			c.input = spell(f.source, r.Word).text
		}
	}
	if len(c.words) == 0 {
		f.doubt(call, setsVariable)
		return
	}
	f.run(c)
}

var descriptor = regexp.MustCompile(`^(\d+-?|-)$`)

func (f frame) redirect(r *syntax.Redirect) {
	target := spell(f.source, r.Word)
	kinds := []string{kindEdit}
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc:
		return
	case syntax.DplIn, syntax.DplOut:
		if target.exact && descriptor.MatchString(target.text) {
			return
		}
	case syntax.RdrIn:
		kinds = []string{kindRead}
	case syntax.RdrInOut:
		kinds = []string{kindRead, kindEdit}
	default:
	}
	// A process substitution is no file, and its commands are steps already.
	if isProcSubst(r.Word.Parts[0]) && len(r.Word.Parts) == 1 || target.is("/dev/null") {
		return
	}
	for _, kind := range kinds {
		s := step{text: r.Op.String(), kind: kind, file: &target, redirect: true, glimpsed: f.glimpsed}
		f.redirects = append(f.redirects, s)
	}
}

const (
	maxPlaces = 16
	// maxLocated bounds the bytes of the paths that redirects are resolved to. Each
	// redirect is judged in every folder, which multiplies a command's length.
	maxLocated = 8 * maxCommand
)

// places are the folders that a command may be in at some time. A cd can fail,
// be skipped or end with its subshell, so it adds a folder and removes none.
type places struct {
	dirs []string
	// lost says that there may be others.
	lost    bool
	located int
}

func startIn(call Call) places {
	dir := pathWord(cmp.Or(call.Dir, ".")).under(call.Workspace)
	return places{dirs: []string{dir.text}, lost: !dir.exact}
}

// enter follows the arguments of cd.
func (p *places) enter(args []word, repeats bool) {
	p.lost = p.lost || hasAny(args, "-P") // A .. then starts from a link's target.
	args = slices.DeleteFunc(slices.Clone(args), func(w word) bool { return w.exact && isOption(w.text) })
	if len(args) != 1 || !args[0].exact || args[0].is("-") {
		p.lost = true
		return
	}
	p.lost = p.lost || repeats && !path.IsAbs(args[0].text)
	for _, from := range p.dirs {
		switch to := args[0].under(from).text; {
		case slices.Contains(p.dirs, to):
		case len(p.dirs) == maxPlaces || len(to) > maxPath:
			p.lost = true
		default:
			p.dirs = append(p.dirs, to)
		}
	}
}

// settle finishes the steps that depend on the folder, once every cd is known.
func (p *places) settle(steps, redirects, files []step, workspace string) []step {
	strays := p.lost || slices.ContainsFunc(p.dirs, func(dir string) bool {
		_, inside := within(workspace, dir)
		return !inside
	})
	for i, s := range steps {
		if strays && len(s.words) > 0 && strings.Contains(s.words[0].text, "/") && !path.IsAbs(s.words[0].text) {
			steps[i].doubt = "the program's path may start from outside the workspace"
		}
	}
	type opening struct {
		kind     string
		file     word
		glimpsed bool
	}
	seen := map[opening]bool{}
	for _, r := range redirects {
		if key := (opening{r.kind, *r.file, r.glimpsed}); !seen[key] {
			seen[key] = true
			steps = append(steps, p.locate(r)...)
		}
	}
	return append(steps, p.locateArguments(files)...)
}

// locateArguments gives each argument a step in each folder that is known.
func (p *places) locateArguments(files []step) (steps []step) {
	type naming struct {
		file  word
		opens string
		argument
	}
	seen, located := map[naming]bool{}, 0
	for _, a := range files {
		dirs := p.dirs
		if located > maxLocated {
			dirs = []string{""}
		}
		for _, dir := range dirs {
			s, file := a, a.file.under(dir)
			s.text, s.file, s.opens = a.text+" "+file.text, &file, a.file.opensFrom(dir)
			if key := (naming{file, s.opens, *a.argument}); !seen[key] {
				seen[key], steps = true, append(steps, s)
				located += len(file.text)
			}
		}
	}
	if located > maxLocated {
		steps = append(steps, step{
			text: "…", kind: kindExecute, file: &word{}, argument: &argument{}, glimpsed: true,
			doubt: "the command names too many files",
		})
	}
	return steps
}

// opensFrom is the path that the system is given for a word, or "" if that is not known.
func (w word) opensFrom(dir string) string {
	switch {
	case !w.exact:
		return ""
	case path.IsAbs(w.text):
		return w.text
	case path.IsAbs(dir):
		return strings.TrimSuffix(dir, "/") + "/" + w.text
	}
	return ""
}

// locate gives a redirect one step for each file that it may open.
func (p *places) locate(r step) (steps []step) {
	if p.located > maxLocated {
		p.dirs, p.lost = []string{""}, true
	}
	dirs := p.dirs
	if path.IsAbs(r.file.text) {
		dirs = dirs[:1]
	}
	for _, dir := range dirs {
		s, file := r, r.file.under(dir)
		file.exact = file.exact && (!p.lost || path.IsAbs(r.file.text))
		s.text, s.file, s.opens = r.text+" "+file.text, &file, r.file.opensFrom(dir)
		p.located += len(file.text)
		switch {
		case !file.exact:
			s.text, s.doubt = r.text+" "+r.file.text, "the file is known only when the command runs"
		case strings.HasPrefix(file.text, "/dev/"):
			s.doubt = "it opens a device or a connection"
		}
		steps = append(steps, s)
	}
	return steps
}

// word is what is known of a shell word before the command runs. The zero word
// could be anything.
type word struct {
	// text has no quoting, and has expansions as they were typed.
	text string
	// exact says that the program gets text and nothing else.
	exact bool
	// prefix is how the word is sure to begin.
	prefix string
	// many says that it may become several words, or none.
	many bool
}

func (w word) is(text string) bool { return w.exact && w.text == text }

func (w word) mayBe(text string) bool { return !w.exact && strings.HasPrefix(text, w.prefix) }

func join(words []word) word {
	texts, exact := make([]string, len(words)), true
	for i, w := range words {
		texts[i], exact = w.text, exact && w.exact
	}
	return word{text: strings.Join(texts, " "), exact: exact}
}

var (
	// wildcard finds globs and brace lists in a word's unquoted characters.
	wildcard = regexp.MustCompile(`(?s)[*?]|\[.*\]|\{.*(,|\.\.).*\}`)
	// oddEscape finds what shells decode in $'…' and the library does not.
	oddEscape = regexp.MustCompile(`\\(c|x\{)`)
)

// speller puts a word together.
type speller struct {
	source string
	text   []byte
	// bare is text with all but the unquoted characters blanked.
	bare []byte
	// known is the length of the text before the first expansion, or -1.
	known int
	many  bool
}

func spell(source string, w *syntax.Word) word {
	s := speller{source: source, known: -1}
	if w != nil {
		for _, part := range w.Parts {
			s.add(part, false)
		}
	}
	if at := wildcard.FindIndex(s.bare); at != nil {
		s.unknownFrom(at[0])
		s.many = true
	}
	// zsh expands a leading = to a program's path.
	if len(s.bare) > 0 && s.bare[0] == '~' || len(s.bare) > 1 && s.bare[0] == '=' && s.bare[1] != '=' {
		s.unknownFrom(0)
	}
	text := string(s.text)
	if s.known < 0 {
		return word{text: text, exact: true, prefix: text}
	}
	return word{text: text, prefix: text[:s.known], many: s.many}
}

func (s *speller) add(part syntax.WordPart, quoted bool) {
	switch part := part.(type) {
	case *syntax.Lit:
		s.unescape(part.Value, quoted)
	case *syntax.SglQuoted:
		text, err := expand.Literal(&expand.Config{}, &syntax.Word{Parts: []syntax.WordPart{part}})
		if err != nil || part.Dollar && oddEscape.MatchString(part.Value) {
			s.unknownFrom(len(s.text))
		}
		s.quote(text)
	case *syntax.DblQuoted:
		for _, inner := range part.Parts {
			s.add(inner, true)
		}
	default:
		typed := excerpt(s.source, part)
		s.unknownFrom(len(s.text))
		if !quoted || strings.HasPrefix(typed, "$@") || strings.HasPrefix(typed, "${") && strings.Contains(typed, "@") {
			// The words after the first share no prefix with it.
			s.known, s.many = 0, true
		}
		s.quote(typed)
	}
}

func (s *speller) unescape(text string, quoted bool) {
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\\' && i+1 < len(text) && (!quoted || strings.IndexByte("$`\"\\", text[i+1]) >= 0):
			i++
			s.quote(text[i : i+1])
		case quoted:
			s.quote(text[i : i+1])
		default:
			s.text, s.bare = append(s.text, text[i]), append(s.bare, text[i])
		}
	}
}

func (s *speller) quote(text string) {
	s.text = append(s.text, text...)
	s.bare = append(s.bare, strings.Repeat("_", len(text))...)
}

func (s *speller) unknownFrom(at int) {
	if s.known < 0 || at < s.known {
		s.known = at
	}
}

// excerpt returns the start of a node as it was typed. Taking all of it would
// copy nested substitutions once for each level.
func excerpt(source string, node syntax.Node) string {
	end := min(int(node.End().Offset()), len(source))
	start := min(int(node.Pos().Offset()), end)
	return source[start:min(end, start+2*maxText)]
}
