package environment

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

func TestALateRemovalSparesTheHomeThatHasTakenThePlace(t *testing.T) {
	dir := t.TempDir()
	family := traces{data: dir, ref: contracts.Ref{Project: "p", Thread: "t"}, catalog: agents.NewCatalog(nil, nil, dir)}
	namesake := traces{data: dir, ref: contracts.Ref{Project: "other", Thread: "t"}}
	work := func(of traces, child string, epoch uint64, order wire.Launch, name string) string {
		require.NoError(t, of.moveIn(t.Context(), child, epoch, order, ".agent/sessions"))
		file := of.home(child).Tmp() + "/" + name
		require.NoError(t, os.WriteFile(file, nil, 0o600))
		return file
	}
	others := work(namesake, "", 1, wire.Launch{}, "a")

	// A redaction.
	told, childTold := work(family, "", 1, wire.Launch{}, "told"), work(family, "c1", 2, wire.Launch{}, "told")
	work(family, "", 3, wire.Launch{}, "again")
	assert.FileExists(t, told)
	since := work(family, "", 4, wire.Launch{Redacted: 3}, "since")
	assert.NoFileExists(t, told)
	require.NoError(t, family.forget(t.Context(), wire.Forget{Through: 3, Children: 1}))
	assert.NoFileExists(t, childTold)
	assert.FileExists(t, since)

	// A move away, and back.
	sharer := work(family, "c1", 5, wire.Launch{Redacted: 3}, "a")
	apart := work(family, "c2", 6, wire.Launch{Redacted: 3, Place: wire.Place{Owner: "c2"}}, "a")
	back := work(family, "", 7, wire.Launch{Redacted: 3, Place: wire.Place{Generation: 2}}, "back")
	assert.NoFileExists(t, since)
	require.NoError(t, family.leaveHomes(t.Context(), "", 1))
	assert.NoFileExists(t, sharer)
	assert.FileExists(t, apart)
	assert.FileExists(t, back)

	// An archive of a folder that stays.
	session, cache := family.home("").Home()+"/.agent/sessions/a", family.home("").Home()+"/.agent/cache/a"
	require.NoError(t, errors.Join(os.MkdirAll(session, 0o700), os.MkdirAll(cache, 0o700)))
	require.NoError(t, family.emptyHomes(t.Context(), "", 6))
	assert.FileExists(t, back)
	require.NoError(t, family.emptyHomes(t.Context(), "", 7))
	assert.NoFileExists(t, back)
	assert.NoDirExists(t, cache)
	assert.DirExists(t, session)
	assert.FileExists(t, apart)

	require.NoError(t, family.erase(t.Context(), wire.Forget{}, 2))
	assert.NoFileExists(t, apart)
	assert.NoDirExists(t, session)
	assert.FileExists(t, others)
}
