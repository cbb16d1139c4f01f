package runas

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAUserIsFoundByNameOrNumber(t *testing.T) {
	nobody, err := find("nobody")
	require.NoError(t, err)
	require.Contains(t, nobody.Groups, nobody.Gid)

	for spec, want := range map[string][]uint32{"54321": {54321, 54321}, "54321:54322": {54321, 54322}, "nobody:54322": {nobody.Uid, 54322}} {
		u, err := find(spec)
		require.NoError(t, err, spec)
		require.Equal(t, want, append([]uint32{u.Uid}, u.Groups...), spec)
	}
	for spec, want := range map[string]string{
		"no-such-user": "no user or group no-such-user", "nobody:no-such-group": "no user or group no-such-group", "4294967295": "no user or group", "root": "that is root",
	} {
		_, err := Lookup(spec)
		require.ErrorContains(t, err, want)
	}
}

func TestANodeThatCannotChangeItsUserIsTold(t *testing.T) {
	if os.Geteuid() != 0 {
		_, err := Lookup("nobody")
		require.ErrorContains(t, err, "start it as root")
		return
	}
	u, err := Lookup("nobody")
	require.NoError(t, err)
	// The thread on which Do calls this has lost the capabilities over files.
	require.ErrorContains(t, u.Do(checkRights), "give it CHOWN")
	uid, err := unix.SetfsuidRetUid(-1)
	require.NoError(t, err)
	require.Zero(t, uid, "other threads stay root")
}
