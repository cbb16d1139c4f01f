package shim

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func (r *rig) at(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) write(name, content string) {
	r.Helper()
	require.NoError(r, os.MkdirAll(filepath.Dir(r.at(name)), 0o700))
	require.NoError(r, os.WriteFile(r.at(name), []byte(content+"\n"), 0o600))
}

// veiled describes a script from which a file and a folder in its own are hidden.
func (r *rig) veiled(script string) Spec {
	for _, name := range []string{"etc/key", "data/token", "data/work/inner"} {
		r.write(name, "SECRET")
	}
	r.write("data/work/notes", "notes")
	r.write("data/shown/preset", "preset")
	spec := r.spec(script)
	spec.View = View{
		Hide: []string{r.at("etc/key"), r.at("data"), r.at("data/work/inner"), r.at("late")},
		Keep: []string{r.dir, r.at("data/work")},
		Show: []string{r.at("data/shown")},
	}
	return spec
}

func TestAViewHidesAndKeeps(t *testing.T) {
	r := newRig(t, Namespace)
	r.start(r.veiled(`cat etc/key data/token data/work/inner data/work/notes data/shown/preset
		for file in etc/key data/token data/shown/preset data/work/notes; do echo changed | tee $file >/dev/null; done`))
	require.Equal(t, "notes\npreset\n", r.rest())
	for name, want := range map[string]string{"etc/key": "SECRET", "data/token": "SECRET", "data/shown/preset": "preset", "data/work/notes": "changed"} {
		got, err := os.ReadFile(r.at(name))
		require.NoError(t, err)
		require.Equal(t, want+"\n", string(got), name)
	}
}

func TestAProgramCannotGetRoundItsView(t *testing.T) {
	const read = "cat etc/key data/token"
	for name, attempt := range map[string]string{
		"unmount":               "umount -l etc/key data; " + read,
		"bind":                  "mkdir copy; mount --bind . copy; cd copy && " + read,
		"unmount, as new root":  "unshare -Urm sh -c 'umount -l etc/key data; " + read + "'",
		"bind, as new root":     "mkdir copy; unshare -Urm sh -c 'mount --bind . copy; cd copy && " + read + "'",
		"hard link":             "ln etc/key link; cat link",
		"from a kept folder":    "cd data/work; cat ../token",
		"rename a folder above": "mv etc moved && echo SECRET",
		"the shim":              "for task in /proc/1/task/*; do for f in mem environ root/etc/passwd fd/5; do (: <$task/$f) && echo SECRET; done; done",
		"the node":              fmt.Sprintf("umount -l /proc /proc /proc; cd /proc/%d/root$PWD && %s", os.Getpid(), read),
		"a disk":                `for disk in /dev/*; do [ -b $disk -a -r $disk -a -O $disk ] && echo SECRET; done; mknod disk b 7 0 && echo SECRET`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Namespace)
			r.start(r.veiled("(" + attempt + "); echo tried"))
			require.Equal(t, "tried\n", r.rest())
		})
	}
}

func TestAReplacedFileIsHiddenAgain(t *testing.T) {
	r := newRig(t, Namespace)
	tree := r.start(r.veiled(`echo ready; read -r line; until [ -c etc/key -a -c late ]; do sleep 0.01; done; cat etc/key late; echo hidden`))
	r.expect("ready")
	r.write("late", "SECRET")
	r.write("etc/next", "SECRET")
	require.NoError(t, os.Rename(r.at("etc/next"), r.at("etc/key")))
	_, err := fmt.Fprintln(tree.Stdin)
	require.NoError(t, err)
	r.expect("hidden")
}

func TestAProgramRunsAsAnotherUserAndIsKilled(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can change its user")
	}
	inEachIsolation(t, func(r *rig) {
		for path, mode := range map[string]os.FileMode{filepath.Dir(r.dir): 0o711, r.dir: 0o711, r.at("lifeline"): 0o644} {
			require.NoError(r, os.Chmod(path, mode))
		}
		spec := r.spec(`stay & echo $(id -u; id -G; grep CapEff /proc/self/status) >/dev/stdout; wait`)
		spec.User = &syscall.Credential{Uid: 54321, Gid: 54322, Groups: []uint32{54323}}
		tree := r.start(spec)
		r.expect("54321 54322 54323 CapEff: " + strings.Repeat("0", 16))
		r.kill(tree)
	})
}
