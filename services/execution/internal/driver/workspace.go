package driver

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/policy"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/preview"
)

// workspace compares what an agent says of a call with the files, to show people and policy
// what the call would do. It looks at files under the link's lock, so that items keep their
// order. That cannot hang the driver: a peek has a time limit, and ends with a teardown.
type workspace struct {
	agents.Showing
	// progressMeansDescribed is set for an agent that completes a call's input as it calls it in progress.
	progressMeansDescribed bool

	dir string
	// dirInJSON matches dir in JSON text where it is a whole path, or starts one.
	dirInJSON *regexp.Regexp
}

func (w *workspace) setDir(dir string) {
	w.dir = dir
	w.dirInJSON = regexp.MustCompile(`([" ])` + regexp.QuoteMeta(strings.ToValidUTF8(dir, "\uFFFD")) + `(["/])`)
}

// approvalOf describes what a call asks to do. Its links are no part of its fingerprint.
func (w *workspace) approvalOf(c *call, asked acp.ToolCallUpdate) contracts.Ask {
	ask := w.identify(c, asked)
	ask.Shell = w.Shell
	for _, path := range policy.Named(policy.Call{Workspace: w.dir, Ask: ask}) {
		if target := resolve(path, new(mostLinks)); target != filepath.Clean(path) {
			ask.Links = append(ask.Links, contracts.Link{Path: path, Target: target})
		}
	}
	return ask
}

// identify gives a call as people are shown it, with its fingerprint.
func (w *workspace) identify(c *call, asked acp.ToolCallUpdate) contracts.Ask {
	shown := *c
	if w.progressMeansDescribed {
		// The request and the update come in either order, which must make no difference.
		described := asked
		if c.progressed {
			described.RawInput = acp.Patch[json.RawMessage]{}
		}
		shown.describe(described, !c.progressed, w.Showing)
	}
	completeGeminis(&shown.ToolCall, contentOf(asked))
	if shown.Dir != "" && !filepath.IsAbs(shown.Dir) {
		shown.Dir = filepath.Join(w.dir, shown.Dir)
	}

	ask := contracts.Ask{Kind: contracts.KindApproval, Call: c.Call, ToolKind: shown.Kind, Action: shown.Action}
	if plan, cut := w.planOf(&shown); plan != "" {
		ask.ToolKind = string(acp.ToolKindSwitchMode)
		ask.Action = contracts.Action{Title: "Carry out this plan", Tool: shown.Tool, Plan: plan, Cut: shown.Cut || cut}
		ask.Fingerprint = w.fingerprint(ask)
		// The rest of the input is commentary, such as where the plan is kept.
		rest := argumentsOf(shown.Input)
		delete(rest, "plan")
		if len(rest) > 0 {
			ask.Input, _ = contracts.ValueOf(rest) // It is a part of a Value.
		}
		return ask
	}
	input, _ := asked.RawInput.Value()
	if edited := w.preview(c, shown.ToolCall, input); edited != nil {
		ask.Action = edited.identity
		ask.Fingerprint = w.fingerprint(ask, edited.effect...)
		ask.Action = edited.shown
		return ask
	}
	ask.Action = withTargets(ask.Action, w.dir)
	ask.Fingerprint = w.fingerprint(ask)
	if manner := mannerOf(ask.Input); ask.Command != "" && len(manner) > 0 {
		ask.Title = "Run " + strings.Join(manner, ", ")
	}
	return ask
}

// Gemini's words for an MCP tool's arguments, and for what to fetch, if it has shortened them.
var (
	geminiOmission = regexp.MustCompile(`^\[Payload omitted|\.\.\.$`)
	geminiFetch    = regexp.MustCompile(`(?s)^Processing URLs .*\.\.\."$`)
)

// completeGeminis makes an input of a request's content, as Gemini gives none.
func completeGeminis(c *contracts.ToolCall, content string) {
	switch {
	case c.Input != "":
	case c.Command == "" && content != "":
		c.Input, _ = contracts.ValueOf(content) // A string always encodes.
		c.Cut = c.Cut || geminiOmission.MatchString(content)
	case c.Command == "":
		c.Cut = c.Cut || geminiFetch.MatchString(c.Title)
	case strings.HasSuffix(content, " [background]"):
		c.Input = `{"is_background":true}`
	}
}

// commentary is what models write about a command, and differs when they make the same call
// again. In an MCP tool's input, these names may well be what matters.
var commentary = []string{"description", "justification", "reason"}

// fingerprint identifies a call by all that bears on what it does. A field that
// is not known to be harmless counts, so a doubt leads to a new request. An edit's
// effect on the files as they are counts too.
func (w *workspace) fingerprint(ask contracts.Ask, effect ...any) string {
	if ask.Cut {
		return ""
	}
	action := ask.Action
	var input map[string]contracts.Value
	if action.Command != "" && action.Input.Decode(&input) == nil && input != nil {
		maps.DeleteFunc(input, func(key string, _ contracts.Value) bool { return slices.Contains(commentary, key) })
		action.Input, _ = contracts.ValueOf(input) // It is a part of a Value.
	}
	if ask.ToolKind == string(acp.ToolKindExecute) && action.Command != "" {
		action.Title, action.Paths = "", nil
	}
	text, err := contracts.JSON.Marshal(append([]any{ask.Kind, ask.ToolKind, action, ask.Schema}, effect...))
	if err != nil {
		return ""
	}
	// JSON has no NUL, so nothing else can pass for the workspace.
	text = w.dirInJSON.ReplaceAll(text, []byte("$1\x00$2"))
	return fmt.Sprintf("%.16x", sha256.Sum256(text))
}

// isEditedBy is false for an edit of a file outside the workspace, where agents write their plans.
func (w *workspace) isEditedBy(ask contracts.Ask) bool {
	kind := acp.ToolKind(ask.ToolKind)
	if kind != acp.ToolKindEdit && kind != acp.ToolKindDelete && kind != acp.ToolKindMove {
		return false
	}
	resolved := resolve(w.dir, new(mostLinks))
	return len(ask.Paths) == 0 || slices.ContainsFunc(ask.Paths, func(path string) bool {
		path = filepath.Clean(path)
		return !filepath.IsAbs(path) || strings.HasPrefix(path, w.dir+"/") || strings.HasPrefix(path, resolved+"/")
	})
}

const (
	// mostPeeked bounds the files of one call that are looked at.
	mostPeeked = 256
	// mostLinks bounds the symbolic links that are followed in one path, as Linux does.
	mostLinks = 40
)

// peek returns a file for each path. With an error, it takes them all for private.
func (w *workspace) peek(paths []string, plans string) (found map[string]preview.File, err error) {
	var full []string
	for _, path := range paths[:min(len(paths), mostPeeked)] {
		full = append(full, absolute(w.dir, path))
	}
	seen, err := w.Peek(full, plans)
	unseen := preview.File{Private: true, Withheld: "the call has too many files"}
	if err != nil {
		seen, unseen.Withheld = nil, "the node could not look at it: "+label(err.Error())
	}
	found = map[string]preview.File{}
	for i, path := range paths {
		found[path] = unseen
		if i < len(seen) {
			found[path] = seen[i]
		}
	}
	return found, err
}

func anyPrivate(found map[string]preview.File) (private bool) {
	for _, file := range found {
		private = private || file.Private
	}
	return private
}

// journalled returns a call as the timeline has it. Most agents quote whole files in
// their diffs, so those are trimmed, and a private file's text is left out.
func (w *workspace) journalled(c *call) contracts.ToolCall {
	told := c.ToolCall
	if w.Peek != nil && !c.peeked && slices.ContainsFunc(c.Diffs, func(d contracts.Diff) bool { return d.Old != "" }) {
		edits, _ := w.Dialect.Edits(preview.Call{Action: c.Action})
		found, _ := w.peek(preview.Paths(edits), "") // The files say all that matters here.
		c.peeked, c.private = true, anyPrivate(found)
	}
	if c.private {
		told.Diffs, told.Input, told.Cut = preview.Conceal(c.Diffs), "", true
	}
	told.Diffs = preview.Trim(told.Diffs)
	return told
}

// edited is a call that changes files. Its identity and effect make its fingerprint.
type edited struct {
	shown, identity contracts.Action
	effect          []any
}

// preview returns nil for a call that has no edits. Said is the call as its request has it.
func (w *workspace) preview(c *call, said contracts.ToolCall, asked json.RawMessage) *edited {
	action := said.Action
	// Any tool's arguments could look like an edit's, but they do not choose the kind.
	dialect := w.Dialect
	if said.Kind != string(acp.ToolKindEdit) && len(action.Diffs) == 0 {
		dialect = preview.Plain
	}
	edits, known := dialect.Edits(preview.Call{Action: action, Asked: asked})
	if len(edits) == 0 {
		return nil
	}
	paths := preview.Paths(edits)
	action.Paths = slices.Compact(slices.Sorted(slices.Values(slices.Concat(action.Paths, paths))))
	action.Diffs = nil
	action = withTargets(action, w.dir)
	e := &edited{shown: action, identity: action}
	if known {
		e.identity.Title = "" // The input says it all.
	}
	if w.Peek == nil {
		e.shown.Diffs, e.effect = said.Diffs, []any{said.Diffs}
		return e
	}

	found, err := w.peek(paths, "")
	c.peeked, c.private = true, c.private || anyPrivate(found)
	if err == nil {
		c.shownOver = digestsOf(found)
	}
	p := preview.Show(edits, found, w.dir)
	e.shown.Diffs, e.effect = p.Diffs, p.Effect
	e.shown.Cut = action.Cut || err != nil || len(paths) > mostPeeked
	e.identity.Cut = e.shown.Cut
	if len(p.Notes) > 0 {
		e.shown.Title += ": " + strings.Join(p.Notes, "; ")
	}
	// Codex's input quotes the files. And an input that only repeats the diffs must not crowd them out.
	if c.private && dialect == preview.Codex || known && p.Exact && e.shown.Size() > contracts.MaxInline {
		e.shown.Input = ""
	}
	return e
}

type digest [sha256.Size]byte

func digestsOf(found map[string]preview.File) map[string]digest {
	digests := map[string]digest{}
	for path, file := range found {
		digests[path] = sha256.Sum256(fmt.Append(nil, file))
	}
	return digests
}

// changedSince names a file that is known to have changed since a call's request showed it.
func (w *workspace) changedSince(c *call) string {
	if len(c.shownOver) == 0 {
		return ""
	}
	paths := slices.Sorted(maps.Keys(c.shownOver))
	found, err := w.peek(paths, "")
	now := digestsOf(found)
	i := slices.IndexFunc(paths, func(path string) bool { return now[path] != c.shownOver[path] })
	if i >= 0 && err == nil {
		return label(paths[i])
	}
	return ""
}

// planOf returns the plan that a call asks to carry out, if it is such a call.
func (w *workspace) planOf(c *call) (plan string, cut bool) {
	const none = "The agent has not said what its plan is."
	path, titled := strings.CutPrefix(c.Title, w.PlanTitle)
	switch {
	case w.PlanTool != "" && c.Tool == w.PlanTool:
		return cmp.Or(c.plan, none), false
	case w.PlanTool == "" && c.plan != "":
		return c.plan, false
	// Another tool's argument can be its title.
	case c.Kind != string(acp.ToolKindOther) || c.Tool != "" || c.Input != "":
		return "", false
	case w.PlanTitle == "" || !titled || w.Peek == nil:
		return "", false
	}
	// Gemini puts the plans' folder before the model's name for the file, even if that begins with it.
	if i := strings.LastIndex(path, w.Plans+"/"); i > 0 {
		path = path[i:]
	}
	plans := ""
	if strings.Contains(filepath.Clean(path), "/plans/") { // The folder also has the agent's other conversations.
		plans = w.Plans
	}
	found, _ := w.peek([]string{path}, plans) // The file says why it is withheld.
	if file := found[path]; file.Text == "" {
		return "The plan in " + path + " is not shown, as " + cmp.Or(file.Withheld, "that is empty or missing") + ".", true
	}
	return found[path].Text, false
}

// withTargets adds where each of the action's paths really leads, if that is
// elsewhere. Only the node can know, and policy and people must see it.
func withTargets(action contracts.Action, workspace string) contracts.Action {
	paths := slices.Clone(action.Paths)
	for _, d := range action.Diffs {
		if !slices.Contains(paths, d.Path) {
			paths = append(paths, d.Path)
		}
	}
	for _, path := range paths {
		path = absolute(workspace, path)
		if target := resolve(path, new(mostLinks)); target != filepath.Clean(path) && !slices.Contains(paths, target) {
			paths = append(paths, target)
		}
	}
	action.Paths = paths
	return action
}

// absolute resolves a path against dir. It does not use Join, which would undo a ".." that follows a link.
func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// resolve follows the links in a path whose end need not exist yet, up to a number of them.
func resolve(path string, links *int) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	dir, name := filepath.Split(path)
	if len(dir) <= 1 || len(path) > 4096 {
		return filepath.Clean(path)
	}
	dir = resolve(dir[:len(dir)-1], links)
	path = filepath.Join(dir, name)
	target, err := os.Readlink(path)
	if err != nil || *links == 0 {
		return path
	}
	*links--
	return resolve(absolute(dir, target), links)
}
