package driver

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/preview"
)

// files compares what an agent says with its workspace. It is used under the agent's
// lock, so that items keep their order. A peek has a time limit, and ends with a teardown.
type files struct {
	agents.Showing
	dir string
}

func (a *Agent) files() files { return files{a.launch.Showing, a.dir} }

// mostPeeked bounds the files of one call that are looked at.
const mostPeeked = 256

// peek returns a file for each path. With an error, it takes them all for private.
func (f files) peek(paths []string, plans string) (found map[string]preview.File, err error) {
	var absolute []string
	for _, path := range paths[:min(len(paths), mostPeeked)] {
		absolute = append(absolute, from(f.dir, path))
	}
	seen, err := f.Peek(absolute, plans)
	unseen := preview.File{Private: true, Withheld: "the call has too many files"}
	if err != nil {
		seen, unseen.Withheld = nil, "the node could not look at it: "+contracts.Abridge(err.Error(), contracts.MaxLabel)
	}
	found = map[string]preview.File{}
	for i, path := range paths {
		if found[path] = unseen; i < len(seen) {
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

// journalled is a call for the timeline. Most agents quote whole files in their diffs.
func (f files) journalled(c *call) contracts.ToolCall {
	told := c.ToolCall
	if f.Peek != nil && !c.peeked && slices.ContainsFunc(c.Diffs, func(d contracts.Diff) bool { return d.Old != "" }) {
		edits, _ := f.Dialect.Edits(preview.Call{Action: c.Action})
		found, _ := f.peek(preview.Paths(edits), "") // The files say all that matters here.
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
func (f files) preview(c *call, said contracts.ToolCall, asked json.RawMessage) *edited {
	action := said.Action
	// Any tool's arguments could look like an edit's, but they do not choose the kind.
	dialect := f.Dialect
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
	action = withTargets(action, f.dir)
	e := &edited{shown: action, identity: action}
	if known {
		e.identity.Title = "" // Codex names the files in any order.
	}
	if f.Peek == nil {
		e.shown.Diffs, e.effect = said.Diffs, []any{said.Diffs}
		return e
	}

	found, err := f.peek(paths, "")
	c.peeked, c.private = true, c.private || anyPrivate(found)
	if err == nil {
		c.shownOver = digestsOf(found)
	}
	p := preview.Show(edits, found, f.dir)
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
func (f files) changedSince(c *call) string {
	if len(c.shownOver) == 0 {
		return ""
	}
	paths := slices.Sorted(maps.Keys(c.shownOver))
	found, err := f.peek(paths, "")
	now := digestsOf(found)
	if i := slices.IndexFunc(paths, func(path string) bool { return now[path] != c.shownOver[path] }); i >= 0 && err == nil {
		return contracts.Abridge(paths[i], contracts.MaxLabel)
	}
	return ""
}

// planOf returns the plan that a call asks to carry out, if it is such a call.
func (f files) planOf(c *call) (plan string, cut bool) {
	const none = "The agent has not said what its plan is."
	path, titled := strings.CutPrefix(c.Title, f.PlanTitle)
	switch {
	case f.PlanTool != "" && c.Tool == f.PlanTool:
		return cmp.Or(c.plan, none), false
	case f.PlanTool == "" && c.plan != "":
		return c.plan, false
	// Another tool's argument can be its title.
	case f.PlanTitle == "" || !titled || c.Kind != string(acp.ToolKindOther) || c.Tool != "" || c.Input != "" || f.Peek == nil:
		return "", false
	}
	// Gemini puts the plans' folder before the model's name for the file, even if that begins with it.
	if i := strings.LastIndex(path, f.Plans+"/"); i > 0 {
		path = path[i:]
	}
	plans := ""
	if strings.Contains(filepath.Clean(path), "/plans/") { // The folder also has the agent's other conversations.
		plans = f.Plans
	}
	found, _ := f.peek([]string{path}, plans) // The file says why it is withheld.
	if file := found[path]; file.Text == "" {
		return "The plan in " + path + " is not shown, as " + cmp.Or(file.Withheld, "that is empty or missing") + ".", true
	}
	return found[path].Text, false
}
