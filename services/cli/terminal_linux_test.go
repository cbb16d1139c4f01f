package cli

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATerminalGetsChangesOnlyAsText(t *testing.T) {
	d := newDesk(t)
	require.NoError(t, os.WriteFile(filepath.Join(d.dir, "belay.yaml"), []byte("approval: {default: allow}"), 0o600))
	d.start("", "up", "--port=0", "--http-port=0", "--config=belay.yaml").expect("Belay is up")
	d.belay("send", "t", "--agent=shell", "--wait", `printf '\033[2Jgone\r\n' >file`)
	for _, command := range []string{"diff", "export"} {
		w := d.start("", command, "t")
		w.expect(`+\u001b[2Jgone\r`)
		require.NoError(t, w.Wait())
		require.False(t, slices.Contains(w.shown, '\x1b'))
	}
	d.start("", "export", "t", "--bundle").expect("not for a terminal")
}

func TestADeleteAsksFirstAndEndsThoseWhoFollow(t *testing.T) {
	d := newDesk(t)
	require.NoError(t, os.WriteFile(filepath.Join(d.dir, "belay.yaml"), []byte("approval: {park_after: 0s}"), 0o600))
	d.start("", "up", "--port=0", "--http-port=0", "--config=belay.yaml").expect("Belay is up")
	run := d.start("", "run", "--thread=t", "--agent=shell", "date")
	run.expect("Allow q1? [y/t/p/n] ")
	watch, until := d.start("", "watch", "t"), d.start("", "watch", "t", "--until=thread.archived")
	watch.expect("run paused")
	until.expect("run paused")

	declined := d.start("y\n", "delete", "t")
	declined.expect("for good? [y/N] ")
	declined.press("\n")
	declined.expect("nothing was erased")
	require.Contains(t, d.belay("requests"), "q1")

	agreed := d.start("", "delete", "t", "--actor=ada")
	agreed.expect("for good? [y/N] ")
	agreed.press("y\n")
	agreed.expect("deleted t")
	watch.expect("deleted by ada")
	require.NoError(t, watch.Wait())
	require.Error(t, run.Wait())
	require.EqualError(t, until.Wait(), "exit status 7")
}
