package preview

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	unified "github.com/rogpeppe/go-internal/diff"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func text(content string) File { return File{Exists: true, Size: int64(len(content)), Text: content} }

var ignored = File{Exists: true, Size: 99, Withheld: "git ignores it", Stamp: "1", Private: true}

func claude(tool, input string) Call {
	return Call{Action: contracts.Action{Tool: tool, Input: contracts.Value(input)}}
}

func saying(diffs ...contracts.Diff) Call { return Call{Action: contracts.Action{Diffs: diffs}} }

func of(before, after string) contracts.Diff {
	return contracts.Diff{Path: "/ws/a", Old: before, New: after}
}

func opencode(input, diff string) Call {
	asked, _ := json.Marshal(map[string]string{"filepath": "/ws/a", "diff": diff}) // They are strings.
	return Call{Action: contracts.Action{Input: contracts.Value(input)}, Asked: asked}
}

func show(d Dialect, c Call, a File) Preview {
	edits, _ := d.Edits(c)
	return Show(edits, map[string]File{"/ws/a": a}, "/ws")
}

func TestAPreviewIsTheTrueChangeOrSaysThatItIsNot(t *testing.T) {
	const replaceX = `{"file_path":"/ws/a","old_string":"x","new_string":"y"`
	for name, c := range map[string]struct {
		dialect Dialect
		call    Call
		file    File
		want    contracts.Diff
		note    string
	}{
		"a new file":             {Plain, saying(of("", "new")), File{}, of("", "new"), ""},
		"a write over a file":    {Plain, saying(of("", "new")), text("old"), of("old", "new"), ""},
		"fragments":              {Plain, saying(of("a", "1"), of("c", "3")), text("abc"), of("abc", "1b3"), ""},
		"a fragment found twice": {Plain, saying(of("a", "1")), text("aa"), of("a", "1"), "the result of changing a (2 bytes) is not known, as it does not match"},
		"a missing file":         {Plain, saying(of("a", "1")), File{}, of("a", "1"), "a does not exist"},
		"other line endings":     {Plain, saying(of("a\n", "a\nb\n")), text("a\r\n"), of("a\r\n", "a\nb\n"), ""},
		"Gemini's line endings":  {Gemini, saying(of("a\r\n", "b\n")), text("a\r\n"), of("a\r\n", "b\r\n"), ""},
		"mixed line endings":     {Claude, claude("Edit", replaceX+"}"), text("x\r\nb\n"), of("x\nb\n", "y\nb\n"), "may also change the line endings of a"},
		"a result too large": {
			Claude, claude("Edit", `{"file_path":"/ws/a","old_string":"x","new_string":"`+strings.Repeat("y", 99)+`","replace_all":true}`),
			text(strings.Repeat("x", 1<<20)), of("x", strings.Repeat("y", 99)), "the result of changing a (1048576 bytes) at every match is not known, as the result is too large",
		},
		"a write over a secret": {Claude, claude("Write", `{"file_path":"/ws/a","content":"y"}`), ignored, of("", "y"), "replaces all of a (99 bytes), whose old text is not compared, as git ignores it"},
		"an edit of a secret":   {Claude, claude("Edit", replaceX+`,"replace_all":true}`), ignored, of("x", "y"), "changes a (99 bytes) at every match"},
		"a secret that is quoted": {
			Gemini, saying(of("A=secret\nB=secret\nC=secret", "C=secret\nA=1\n")), ignored, of("", "A=1\n"), "changes a (99 bytes)",
		},
		"a deleted cell": {
			Claude, claude("NotebookEdit", `{"notebook_path":"/ws/a","cell_id":"cell-1","new_source":"z","edit_mode":"delete"}`),
			text(`{"cells":[{"source":"x"},{"source":"y"}]}`), of("y", ""), `the diff is of cell "cell-1", which is deleted, in a`,
		},
		"an unknown cell": {Claude, claude("NotebookEdit", `{"notebook_path":"/ws/a","cell_id":"cell-2","new_source":"z"}`), text(`{"cells":[]}`), of("", "z"), "the result of changing a (12 bytes) is not known"},
		"an argument that the tool ignores": {
			Opencode, opencode(`{"content":"harmless","oldString":"x","newString":"y"}`, "@@ -1,1 +1,1 @@\n-x\n+y\n"), text("\tx\n"), of("\tx\n", "\ty\n"), "",
		},
		"a patch for other lines": {Opencode, opencode(`{}`, "@@ -2,1 +2,1 @@\n-x\n+y\n"), text("x\nz\n"), contracts.Diff{Path: "/ws/a", Skipped: 1, Old: "x\n", New: "y\n"}, "the result of changing a (4 bytes) is not known"},
	} {
		p := show(c.dialect, c.call, c.file)
		assert.Equal(t, []contracts.Diff{c.want}, p.Diffs, name)
		assert.Equal(t, c.note == "", p.Exact, name)
		assert.True(t, strings.HasPrefix(strings.Join(p.Notes, "; "), c.note), "%s: %q", name, p.Notes)
	}
}

func TestAMovedSecretStaysOne(t *testing.T) {
	edits := []Edit{patched("/ws/.env", "/ws/a", "@@ -1,2 +1,2 @@\n A=secret\n-B=secret\n+B=1\n")}
	p := Show(edits, map[string]File{"/ws/.env": ignored, "/ws/a": text("work\n")}, "/ws")
	assert.Equal(t, []contracts.Diff{of("", "B=1\n")}, p.Diffs)
	assert.Subset(t, p.Notes, []string{"moves .env to a", "replaces all of a (5 bytes)"})
}

func TestADiffThatIsTooLargeToReadIsCounted(t *testing.T) {
	p := show(Plain, saying(of("", "short\n")), text(strings.Repeat("line\n", 9000)))
	assert.Equal(t, []string{"lines of a: 9000 removed, 1 added"}, p.Notes)
}

func TestAnEffectIsOfWhatChanges(t *testing.T) {
	const rest = "1\n2\n3\n4\n"
	effect := func(f File) string {
		return fmt.Sprint(show(Claude, claude("Edit", `{"file_path":"/ws/a","old_string":"x","new_string":"y","replace_all":true}`), f).Effect)
	}
	assert.Equal(t, effect(text("x\n"+rest)), effect(text("x\n"+rest+"far away\n")))
	assert.NotEqual(t, effect(text("x\n"+rest)), effect(text("x\n"+rest+"x\n")))

	touched := ignored
	touched.Stamp = "2"
	assert.NotEqual(t, effect(ignored), effect(touched))
}

// Any text's diff against another leads back to that, and no text is too odd for a diff.
func FuzzPatch(f *testing.F) {
	f.Add("a\nb\nc", "a\n@@ -1 +1 @@\n\\ b\nc\n")
	f.Add("", "-a\r\n")
	f.Add("1\n2\n3\n4\n5\n6\n7\n8\n9\n", "0\n2\n3\n4\n5\n6\n7\n8\n\n")
	f.Add("a\n", "@@ -0,5 +1 @@\n a\n@@ --1 @@\n\\\n-")
	f.Fuzz(func(t *testing.T, before, after string) {
		got, err := patch(before, parseHunks(string(unified.Diff("old", []byte(before), "new", []byte(after)))))
		require.NoError(t, err)
		require.Equal(t, after, got)
		require.NotPanics(t, func() { _, _ = patch(before, parseHunks(after)) })
	})
}
