package approval

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/approval/internal/webhook"
)

const (
	allowAll = "approval: {default: allow}"
	denyAll  = "approval: {default:  deny}"
)

func TestARequestAfterASaveMeetsTheNewRules(t *testing.T) {
	w := newWorld(t, allowAll)
	w.start()
	w.save(denyAll)
	require.Equal(t, contracts.Deny, w.decision("make"), "written in place")

	// From here on the files have one size and one time, so only their identity differs.
	dir, then := filepath.Dir(w.file), time.Now().Add(-time.Hour)
	write := func(name, yaml string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte(yaml), 0o600))
		require.NoError(t, os.Chtimes(path, then, then))
		return path
	}
	require.NoError(t, os.Rename(write("draft", allowAll), w.file))
	require.Equal(t, contracts.Allow, w.decision("make"), "renamed")

	link := func(target, name string) {
		require.NoError(t, os.Symlink(target, name+".new"))
		require.NoError(t, os.Rename(name+".new", name))
	}
	data := filepath.Join(dir, "..data")
	link(write("first", denyAll), data)
	link(data, w.file)
	require.Equal(t, contracts.Deny, w.decision("make"), "linked")
	link(write("second", allowAll), data)
	require.Equal(t, contracts.Allow, w.decision("make"), "link swapped")
}

func TestAnUnusableFileKeepsTheLastGoodRules(t *testing.T) {
	for problem, spoil := range map[string]func(*world){
		"line 2":       func(w *world) { w.save("approval:\n  default: maybe") },
		"is empty":     func(w *world) { w.save("") },
		"no such file": func(w *world) { require.NoError(w, os.Remove(w.file)) },
		"BELAY_UNSET":  func(w *world) { w.save("approval: {webhooks: [{url: 'http://127.0.0.1', secret_env: BELAY_UNSET}]}") },
	} {
		t.Run("", func(t *testing.T) {
			w := newWorld(t, rules)
			w.start()
			want := w.status()
			spoil(w)
			assert.Equal(t, contracts.Deny, w.decision("git push"))
			got := w.status()
			assert.Contains(t, got.Error, problem)
			assert.Equal(t, contracts.PolicyStatus{Rules: 2, Default: "ask", LoadedAt: want.LoadedAt, Error: got.Error}, got)
			assert.Equal(t, 1, strings.Count(w.log.String(), problem), w.log.String())

			w.save(allowAll)
			assert.Equal(t, contracts.Allow, w.decision("git push"))
			assert.Empty(t, w.status().Error)
		})
	}
}

func TestAChangeIsNoticedWithoutARequest(t *testing.T) {
	w := newWorld(t, rules)
	w.start()
	w.save(allowAll)
	require.Eventually(t, func() bool { return strings.Contains(w.log.String(), "reloaded") }, patience, 20*time.Millisecond)
}

func TestAFileThatIsStillBeingWrittenIsNotTaken(t *testing.T) {
	w := newWorld(t, rules)
	s, err := newSource(t.Context(), w.env(), func([]webhook.Receiver) {})
	require.NoError(t, err)
	w.save("approval: {default: allow}\n")
	half := stat(w.file)
	w.save("approval: {default: allow}\nnats: {}")
	assert.False(t, s.load(half))
	assert.Len(t, s.inForce.Load().Rules, 2)
}
