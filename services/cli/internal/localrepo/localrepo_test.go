package localrepo

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAddress(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, dir := range []string{"deep/app/sub/dir", "deep/app/bare.git", "deep/app/~odd"} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o700))
	}
	require.NoError(t, os.Symlink("deep/app", root+"/link"))
	t.Chdir(root + "/link")
	t.Setenv("HOME", "/home/ada")
	for typed, want := range map[string]string{
		".":                         root + "/link",
		"..":                        root + "/deep",
		"../app/":                   root + "/deep/app",
		"../missing":                root + "/deep/missing",
		"sub/dir/":                  root + "/link/sub/dir",
		"bare":                      root + "/link/bare",
		"~":                         "/home/ada",
		"~/my app":                  "/home/ada/my app",
		"~odd":                      root + "/link/~odd",
		"file://sub":                root + "/link/sub",
		"file://~/app":              "/home/ada/app",
		"file:///srv/my%20app":      "file:///srv/my%20app",
		"file://localhost/srv/app":  "file:///srv/app",
		"git@example.com:team/app":  "git@example.com:team/app",
		"example.com/team/app":      "example.com/team/app",
		"https://example.com/a.git": "https://example.com/a.git",
	} {
		got, err := Address(typed)
		require.NoError(t, err, typed)
		assert.Equal(t, want, got, typed)
	}
	_, err = Address("~no-such-user/app")
	assert.ErrorContains(t, err, "cannot tell where ~no-such-user is")
}
