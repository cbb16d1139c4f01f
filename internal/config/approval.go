package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/hosts"
)

// ToolKinds are the kinds of call that ACP knows.
var ToolKinds = []string{
	"read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other",
}

// Rule is one rule of the policy. It applies where all its conditions hold.
type Rule struct {
	// Name stands for the rule in the audit. Without it, the audit has its position and text.
	Name string `yaml:"name,omitempty"`
	// Decision is `allow`, `ask` or `deny`. It is required.
	Decision string `yaml:"decision"`
	// Reason is recorded with the verdict. A deny rule's is also told to the model.
	Reason string `yaml:"reason,omitempty"`

	// Project and Agent are exact names.
	Project string `yaml:"project,omitempty"`
	Agent   string `yaml:"agent,omitempty"`
	// Tool is a name, or a glob such as `mcp__tracker__*`. Not every agent reports a tool's name, and none matches then.
	Tool string `yaml:"tool,omitempty"`
	// Kind is one of read, edit, delete, move, search, execute, think, fetch, switch_mode or other (any unknown kind).
	Kind string `yaml:"kind,omitempty"`
	// Path is a glob, which is absolute or relative to the workspace. `{a,b}` is either, and a final `/` is the
	// folder with all in it. Deny and ask rules ignore case, and with a first `**/` also match outside the workspace.
	// They hold for a command's arguments too. A path never allows a command, or a call that names no path.
	Path string `yaml:"path,omitempty"`
	// Command is one simple command, which may end in `*` for any arguments. It cannot be combined with Path.
	Command string `yaml:"command,omitempty"`
	// Host is written as in `sandbox.hosts`, and no rule without it allows a connection. With no port, an allow rule
	// is for 80 and 443, and a deny or ask rule for all. It cannot be combined with Tool, Path or Command.
	Host string `yaml:"host,omitempty"`
}

func (a *Approval) readRules(v value) error {
	sameName := func(earlier, later Rule) bool { return later.Name != "" && later.Name == earlier.Name }
	return distinct(&a.Rules, "[{decision: allow, kind: read}]", (*Rule).read, sameName,
		"the rule on line %d has the same name: give each its own, so that the audit can tell them apart")(v)
}

func (r *Rule) read(v value) error {
	err := v.section(keys{
		"name":     text(&r.Name),
		"decision": oneOf(&r.Decision, "allow", "ask", "deny"),
		"reason":   text(&r.Reason),
		"project":  name(&r.Project, "project"),
		"agent":    name(&r.Agent, "agent"),
		"tool":     condition(&r.Tool).then(r.checkTool),
		"kind":     oneOf(&r.Kind, ToolKinds...),
		"path":     condition(&r.Path).then(r.checkPath),
		"command":  condition(&r.Command).then(r.checkCommand),
		"host":     condition(&r.Host).then(r.checkHost),
	})
	if err == nil {
		err = v.entries(refuseBlank)
	}
	switch {
	case err != nil:
		return err
	case r.Decision == "":
		return v.errorf("the rule has no decision: add `decision:` with allow, ask or deny")
	case r.Host != "" && r.Tool+r.Path+r.Command != "":
		return v.errorf("a request for a host has no tool, path or command: put `host` in a rule of its own")
	case r.Host != "" && r.Kind != "" && r.Kind != "fetch":
		return v.errorf("a call of kind %s has no host: remove `kind` or `host`", r.Kind)
	case r.Command != "" && r.Path != "":
		return v.errorf("a path holds for every command's arguments: put `command` and `path` in rules of their own")
	case r.Command != "" && r.Kind != "" && r.Kind != "execute":
		return v.errorf("a call of kind %s has no command: remove `kind` or `command`", r.Kind)
	case r.Path != "" && r.Kind == "execute" && r.Decision == "allow":
		return v.errorf("a path never allows a command: give `command` instead")
	}
	return nil
}

// refuseBlank keeps a condition that was left empty from widening its rule.
func refuseBlank(key string, entry value) error {
	if key != "name" && key != "reason" && (isNull(entry.node) || entry.word() == "") {
		return entry.errorf("this is empty: give it a value, or remove the key")
	}
	return nil
}

// pasted are what word processors make of quotes, dashes and spaces. A deny
// rule with one of them would look right and never match.
const pasted = "“”‘’–—\u00a0\u202f\u200b\ufeff"

// condition reads text that is compared with a call.
func condition(to *string) reader {
	return trimmed(to).then(func(v value) error {
		if strings.ContainsAny(*to, pasted) {
			return v.mismatch("it with straight quotes, hyphens and plain spaces")
		}
		return nil
	})
}

func (r *Rule) checkTool(v value) error {
	if !doublestar.ValidatePattern(r.Tool) {
		return v.mismatch("a tool's name, or a glob such as mcp__tracker__*, with each [ and { closed")
	}
	return nil
}

func (r *Rule) checkHost(v value) error {
	if r.Host == "" {
		return refuseBlank("host", v)
	}
	if _, err := hosts.ParsePattern(r.Host); err != nil {
		return v.errorf("%v", err)
	}
	return nil
}

var backslashed = regexp.MustCompile(`\\([\w.]|\*\*)`)

func (r *Rule) checkPath(v value) error {
	switch {
	case !doublestar.ValidatePattern(r.Path):
		return v.mismatch("a glob such as src/**/*.go, with each [ and { closed")
	case strings.HasPrefix(r.Path, "~"), strings.HasPrefix(r.Path, "$"):
		return v.mismatch("an absolute path, or a glob such as /**/.ssh/**, as ~ and variables differ from node to node")
	case backslashed.MatchString(r.Path):
		return v.mismatch("a glob with forward slashes")
	case slices.Contains(strings.Split(r.Path, "/"), ".."):
		return v.mismatch("a glob without .., which is absolute if it points outside the workspace")
	}
	return nil
}

func (r *Rule) checkCommand(v value) error {
	if r.Command == "" {
		return refuseBlank("command", v)
	}
	if _, err := ParseCommand(r.Command); err != nil {
		return v.mismatch(err.Error())
	}
	return nil
}

// CommandPattern is a rule's command, without its quoting.
type CommandPattern struct {
	// Env holds the assignments before the program, as NAME=value.
	Env   []string
	Words []string
	// Open says that any arguments may follow.
	Open bool
}

var (
	errNotSimple = errors.New(
		`one simple command such as "go test *", with a rule of its own for each part and no redirects`)
	errNotLiteral = errors.New(
		"whole words with no expansions, and * only alone at the end; quote a character to mean it literally")
)

// ParseCommand reads a rule's command. Its error says what is wanted instead.
func ParseCommand(pattern string) (p CommandPattern, err error) {
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(pattern), "")
	if err != nil || len(file.Stmts) != 1 {
		return p, errNotSimple
	}
	stmt := file.Stmts[0]
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	extras := len(stmt.Redirs) + len(stmt.Comments) + len(file.Last)
	if !ok || len(call.Args) == 0 || extras > 0 || stmt.Background || stmt.Negated {
		return p, errNotSimple
	}
	for _, assign := range call.Assigns {
		setTo, ok := literal(assign.Value)
		if !ok || assign.Append || assign.Array != nil || assign.Index != nil {
			return p, errNotLiteral
		}
		p.Env = append(p.Env, assign.Name.Value+"="+setTo)
	}
	for i, arg := range call.Args {
		switch word, ok := literal(arg); {
		case ok:
			p.Words = append(p.Words, word)
		case arg.Lit() == "*" && i == len(call.Args)-1:
			p.Open = true
		default:
			return p, errNotLiteral
		}
	}
	return p, nil
}

var escapedByte = regexp.MustCompile(`\\.`)

// literal takes the quoting off a word, unless the shell would do more to it.
func literal(word *syntax.Word) (string, bool) {
	if word == nil {
		return "", true
	}
	plain := true
	syntax.Walk(word, func(node syntax.Node) bool {
		switch node.(type) {
		case nil, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
		default:
			plain = false
		}
		return plain
	})
	for i, part := range word.Parts {
		if lit, ok := part.(*syntax.Lit); ok {
			bare := escapedByte.ReplaceAllString(lit.Value, "_")
			plain = plain && !strings.ContainsAny(bare, "*?") && (i > 0 || !strings.HasPrefix(bare, "~"))
		}
	}
	if !plain {
		return "", false
	}
	fields, err := expand.Fields(&expand.Config{}, word)
	return strings.Join(fields, ""), err == nil && len(fields) == 1
}

// WebhookEvents are the types of event that a receiver can be told of.
var WebhookEvents = []string{"request.pending", "run.ended"}

// Webhook is a receiver of notifications. Its URL may hold credentials, so no
// error quotes that or the secret.
type Webhook struct {
	// URL starts with https:// or http://. A user and a password in it are sent as basic authentication.
	URL string `yaml:"url"`
	// Secret signs what is sent: base64, with or without `whsec_` before it. SecretEnv names a variable of the
	// approval service that holds it instead. If that is not set, the whole file counts as broken.
	Secret    string `yaml:"secret,omitempty"`
	SecretEnv string `yaml:"secret_env,omitempty"`
	// Events (`request.pending`, `run.ended`) and Projects narrow what is sent. The default is all.
	Events   []string `yaml:"events,omitempty"`
	Projects []string `yaml:"projects,omitempty"`
}

// Address identifies the receiver: it is the URL without a user and a password.
func (w Webhook) Address() string {
	u, err := url.Parse(w.URL)
	if err != nil {
		return ""
	}
	u.User = nil
	return u.String()
}

// Key returns the key for signing. Load does not look at SecretEnv, because only
// the approval service needs to have that variable.
func (w Webhook) Key() ([]byte, error) {
	if w.SecretEnv == "" {
		return decodeSecret(w.Secret)
	}
	secret := os.Getenv(w.SecretEnv)
	if secret == "" {
		return nil, fmt.Errorf("%s is not set: start the approval service with the secret in that variable", w.SecretEnv)
	}
	key, err := decodeSecret(secret)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", w.SecretEnv, err)
	}
	return key, nil
}

const secretPrefix = "whsec_"

func decodeSecret(secret string) ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), secretPrefix))
	if err != nil || len(key) == 0 {
		return nil, errors.New("the secret is not base64: make one with `echo whsec_$(openssl rand -base64 32)`")
	}
	return key, nil
}

func (a *Approval) readWebhooks(v value) error {
	const example = "[{url: https://example.com/belay, secret_env: BELAY_WEBHOOK_SECRET}]"
	sameAddress := func(earlier, later Webhook) bool { return earlier.Address() == later.Address() }
	return v.secretList(example, distinct(&a.Webhooks, example, (*Webhook).read, sameAddress,
		"the receiver on line %d has the same url: join the two, or tell them apart with a ?query"))
}

func (w *Webhook) read(v value) error {
	// Without a space after its colon, a secret becomes part of a key, which the
	// usual error would quote.
	if v.node.Kind != yaml.MappingNode || hasColonInKey(v.node) {
		return v.errorf("give `url: …`, and `secret: …` or `secret_env: …`, with a space after each colon")
	}
	err := v.section(keys{
		"url":        w.readURL,
		"secret":     w.readSecret,
		"secret_env": w.readSecretEnv,
		"events":     filter(&w.Events, "[request.pending]", func(to *string) reader { return oneOf(to, WebhookEvents...) }),
		"projects":   filter(&w.Projects, "[web, api]", func(to *string) reader { return name(to, "project") }),
	})
	switch {
	case err != nil:
		return err
	case w.URL == "":
		return v.errorf("the receiver has no `url`: give one that starts with https:// or http://")
	case (w.Secret == "") == (w.SecretEnv == ""):
		return v.errorf("give the receiver either a `secret` or a `secret_env`")
	}
	return nil
}

func (w *Webhook) readURL(v value) error {
	w.URL = strings.TrimSpace(v.node.Value)
	if u, err := url.Parse(w.URL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return v.errorf("this is no web address: give one such as https://example.com/belay")
	}
	return nil
}

func (w *Webhook) readSecret(v value) error {
	w.Secret = v.node.Value
	if _, err := decodeSecret(w.Secret); err != nil {
		return v.errorf("%v", err)
	}
	return nil
}

func (w *Webhook) readSecretEnv(v value) error {
	w.SecretEnv = v.node.Value
	if strings.HasPrefix(w.SecretEnv, secretPrefix) || contracts.CheckName("variable", w.SecretEnv) != nil {
		return v.errorf("this is no variable name: give the name alone, such as BELAY_WEBHOOK_SECRET, or use `secret`")
	}
	return nil
}

// filter refuses an empty list, which reads as "none" and would mean "all".
func filter(to *[]string, example string, item func(*string) reader) reader {
	return list(to, example, item).then(func(v value) error {
		if len(*to) == 0 || slices.Contains(*to, "") {
			return v.errorf("the list or one of its items is empty: give one such as %s, or leave the key out for all", example)
		}
		return nil
	})
}
