package console

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sample = `diff --git a/my b/notes.txt b/my b/notes.txt
index 1111111..2222222 100644
--- a/my b/notes.txt	
+++ b/my b/notes.txt	
@@ -1,2 +1,2 @@
 diff --git a/no b/no
--- a list
+++ more
diff --git "a/caf\303\251" "b/caf\303\251"
new file mode 100755
Binary files /dev/null and "b/caf\303\251" differ
diff --git "a/two\nlines" "b/two\nlines"
old mode 100755
new mode 100644
diff --git a/old "b/n\303\251w"
similarity index 100%
rename from old
rename to "n\303\251w"
`

func TestAPatchIsReadByFile(t *testing.T) {
	assert.Equal(t, []*patchedFile{
		{Path: "my b/notes.txt", Added: 1, Removed: 1, Lines: []diffLine{
			{"hunk", "@@ -1,2 +1,2 @@"}, {"", " diff --git a/no b/no"}, {"removed", "--- a list"}, {"added", "+++ more"},
		}},
		{Path: "café", Facts: []string{"new executable", "binary"}},
		{Path: `"two\nlines"`, Facts: []string{"no longer executable"}},
		{Path: "néw", Facts: []string{"was old"}},
	}, parsePatch(sample).Files)
}

func TestAPatchMayBeCutAnywhere(t *testing.T) {
	for end := range len(sample) {
		require.NotPanics(t, func() { parsePatch(sample[:end]) }, sample[:end])
	}
}

func TestALargePatchIsCountedWholeAndShownInPart(t *testing.T) {
	var text strings.Builder
	const files, lines = mostFiles + 1, mostFileLines + 1
	for i := range files {
		fmt.Fprintf(&text, "diff --git a/%d b/%d\n@@ -0,0 +1 @@\n%s", i, i, strings.Repeat("+x\n", lines))
	}
	p := parsePatch(text.String())
	assert.Equal(t, []int{files, lines}, []int{p.Count, p.Files[0].Added})
	require.Len(t, p.Files, mostFiles)
	assert.Len(t, p.Files[0].Lines, mostFileLines)
	assert.Equal(t, 2, p.Files[0].Unshown)
	assert.Empty(t, p.Files[mostLines/mostFileLines].Lines)

	wide := parsePatch("diff --git a/x b/x\n@@ -0,0 +1 @@\n" + strings.Repeat("+"+strings.Repeat("x", 2*longestLine)+"\n", mostFileLines/2))
	assert.LessOrEqual(t, len(wide.Files[0].Lines[1].Text), longestLine)
	assert.NotZero(t, wide.Files[0].Unshown)
}

// Any text is read within the limits, and a file's content cannot pass for another file or a fact.
func FuzzPatch(f *testing.F) {
	f.Add(sample)
	f.Add("diff --git \nrename to \nrename from `a`\n@@")
	f.Fuzz(func(t *testing.T, text string) {
		p := parsePatch(text)
		require.LessOrEqual(t, len(p.Files), min(p.Count, mostFiles))
		require.LessOrEqual(t, p.bytes, mostBytes+longestLine)

		p = parsePatch("diff --git a/x b/x\n@@\n+" + strings.ReplaceAll(text, "\n", "\n+"))
		require.Len(t, p.Files, 1)
		require.Equal(t, "x", p.Files[0].Path)
		require.Empty(t, p.Files[0].Facts)
		require.Equal(t, [2]int{strings.Count(text, "\n") + 1, 0}, [2]int{p.Files[0].Added, p.Files[0].Removed})
	})
}
