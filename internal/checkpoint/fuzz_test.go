package checkpoint

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
)

// A header passes only for the commit that it names, and its parent is fit for git's arguments.
func FuzzHeader(f *testing.F) {
	commit, parent := strings.Repeat("c", 40), strings.Repeat("a", 40)
	ref := commit + " refs/heads/checkpoint\n"
	for _, lines := range []string{ref, "-" + parent + " \n" + ref, "--all\n" + ref, ref + ref} {
		f.Add("# v2 git bundle\n" + lines + "\nPACK")
	}
	for _, h := range []Header{{Commit: commit, Whole: true}, {Commit: commit, Parent: parent}, {Commit: commit, Parent: "--all"}, {Commit: commit}, {Commit: parent, Whole: true}} {
		f.Add(h.String() + "PACK")
	}
	f.Fuzz(func(t *testing.T, stored string) {
		r := bufio.NewReader(strings.NewReader(stored))
		h, err := readHeader(r, commit)
		if err != nil {
			require.ErrorIs(t, err, errDamaged)
			return
		}
		require.True(t, h.Whole && h.Parent == "" || git.IsID(h.Parent), h.Parent)
		pack, err := io.ReadAll(r)
		require.NoError(t, err)
		if h.format1 {
			require.True(t, strings.HasSuffix(stored, ref+"\n"+string(pack)))
		} else {
			require.Equal(t, stored, Header{Commit: commit, Parent: h.Parent, Whole: h.Whole}.String()+string(pack))
		}
	})
}

// A file's name, which the agent chooses, cannot pass for a change or a count.
func FuzzChanges(f *testing.F) {
	for _, path := range []string{"notes.txt", "-\t-\t", "9\t9\tmore", "two\nlines"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		if path = strings.ReplaceAll(path, "\x00", "/"); path == "" {
			return
		}
		edit, rename := "2\t1\t"+path+"\x00", "-\t-\t\x00"+path+"~\x00"+path+"\x00"
		edited, renamed := contracts.FileChange{Path: path, Added: 2, Removed: 1}, contracts.FileChange{Path: path, Binary: true}
		require.Equal(t, []contracts.FileChange{edited, renamed, edited}, parseNumstat(edit+rename+edit))
	})
}
