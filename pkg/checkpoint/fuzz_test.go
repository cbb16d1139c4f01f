package checkpoint

import (
	"bufio"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/pkg/git"
)

// A bundle passes only for the commit that it names, and its parent is fit for git's arguments.
func FuzzHeader(f *testing.F) {
	commit, parent := strings.Repeat("c", 40), strings.Repeat("a", 40)
	ref := commit + " " + storedRef + "\n"
	for _, lines := range []string{ref, "-" + parent + " \n" + ref, "--all\n" + ref, ref + ref} {
		f.Add(signature + lines + "\nPACK")
	}
	f.Fuzz(func(t *testing.T, bundle string) {
		parent, err := readHeader(bufio.NewReader(strings.NewReader(bundle)), commit)
		if err != nil {
			require.ErrorIs(t, err, errDamaged)
			return
		}
		require.Contains(t, bundle, ref)
		require.True(t, parent == "" || git.IsID(parent), parent)
	})
}

// A file's name, which the agent chooses, cannot pass for a change or a count.
func FuzzChanges(f *testing.F) {
	for _, path := range []string{"notes.txt", ":100644 100644 a b M", "9\t9\tmore", "two\nlines"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		path = strings.ReplaceAll(path, "\x00", "/")
		objects, counts := parseChanges(":100644 100755 old new M\x00" + path + "\x00" + "2\t1\t" + path + "\x00")
		require.Equal(t, []string{"old", "new"}, objects)
		require.Equal(t, Counts{Files: 1, Added: 2, Removed: 1}, counts)
	})
}
