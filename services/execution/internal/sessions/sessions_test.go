package sessions_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/residue"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

func TestMain(m *testing.M) {
	if sessions.Invoked() {
		os.Exit(sessions.Main()) //nolint:forbidigo // It is the remover's main.
	}
	m.Run()
}

const (
	ours = "aaaaaaaa-0000-4000-8000-000000000001"
	// theirs starts as ours does.
	theirs = "aaaaaaaa-0000-4000-8000-000000000002"
)

func layoutIn(home string) sessions.Layout {
	return sessions.Layout{Form: sessions.UUID, Folders: []sessions.Folder{{
		Path: home, Files: []string{"projects/*/{id}*", "chats/*-{short}"}, Databases: []string{"*.db"},
		Aside: map[string]string{"outputPath": "outputs/{id}"}, Named: map[string]string{"slug": "plans/{id}"},
	}}}
}

func write(t *testing.T, home string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755)) //nolint:gosec // Another user must pass.
		require.NoError(t, os.WriteFile(filepath.Join(home, name), []byte(content), 0o600))
	}
}

func remover(t *testing.T) sessions.Worker {
	t.Helper()
	program, err := os.Executable()
	require.NoError(t, err)
	return sessions.Worker{Program: program}
}

func TestOnlyWhatBelongsToTheSessionGoes(t *testing.T) {
	t.Parallel()
	home := filepath.Join(t.TempDir(), "a [home]")
	write(t, home, map[string]string{
		"projects/p/" + ours + ".jsonl": `{"text":"secret","outputPath":"/x/long"}` + "\n" + `{"text":"{\"outputPath\":\"/x/listed\"}","outputPath":"/x/.."}`,
		"projects/p/" + ours + "/sub":   "secret", "chats/1-aaaaaaaa": ours + " secret", "outputs/long": "secret", "outputs/twin": "secret",
		"projects/q/" + ours: `{"input":{"slug":"roadmap"},"slug":"plan"}`, "plans/plan": "secret", "plans/roadmap": "kept",
		"projects/p/" + theirs + ".jsonl": "kept", "chats/2-aaaaaaaa": theirs + " kept", "outputs/listed": "kept..",
	})
	// An id is the agent's word, and must not widen a pattern.
	all := []sessions.Session{{ID: "aaaaaaaa*"}, {ID: "../../outputs"}, {}, {ID: ours}, {ID: ours}}
	for i := range all {
		all[i].Layout = layoutIn(home)
	}
	require.NoError(t, remover(t).Remove(t.Context(), all))
	require.Empty(t, residue.Of(t, "secret", home))
	require.Len(t, residue.Of(t, "kept", home), 4)
}

func TestASessionLeavesADatabaseThatIsInUse(t *testing.T) {
	t.Parallel()
	home, ctx := t.TempDir(), t.Context()
	write(t, home, map[string]string{"outputs/long": "secret"})
	db, err := sql.Open("sqlite", filepath.Join(home, "all.db"))
	require.NoError(t, err)
	defer db.Close()
	_, err = db.ExecContext(ctx, fmt.Sprintf(`PRAGMA journal_mode = wal;
		CREATE TABLE session (id TEXT PRIMARY KEY, title TEXT); CREATE TABLE part (n INTEGER, session_id TEXT, data TEXT);
		INSERT INTO session VALUES ('%[1]s', 'secret'), ('%[2]s', 'kept');
		INSERT INTO part VALUES (1, '%[1]s', '%[3]s'), (2, '%[2]s', NULL);
		PRAGMA wal_checkpoint;
		UPDATE part SET data = '{"outputPath":"long"}' WHERE n = 1`, ours, theirs, strings.Repeat("secret, and since replaced ", 2000)))
	require.NoError(t, err)

	require.NoError(t, remover(t).Remove(ctx, []sessions.Session{{ID: ours, Layout: layoutIn(home)}}))
	require.Empty(t, residue.Of(t, "secret", home))
	var left string
	require.NoError(t, db.QueryRowContext(ctx, "SELECT group_concat(title) || (SELECT group_concat(n) FROM part) FROM session").Scan(&left))
	require.Equal(t, "kept2", left)
}

func TestALedgerSparesLaterSessions(t *testing.T) {
	t.Parallel()
	home, ledger := t.TempDir(), sessions.Ledger(filepath.Join(t.TempDir(), "family"))
	write(t, home, map[string]string{"projects/p/" + ours: "secret", "projects/p/" + theirs: "kept"})
	require.NoError(t, ledger.Forget(t.Context(), remover(t), 9))
	require.NoError(t, ledger.Note(sessions.Session{ID: ours, Layout: layoutIn(home)}, 1))
	require.NoError(t, ledger.Note(sessions.Session{ID: theirs, Layout: layoutIn(home)}, 3))

	require.Error(t, ledger.Forget(t.Context(), sessions.Worker{Program: filepath.Join(home, "missing")}, 2))
	require.NoError(t, ledger.Forget(t.Context(), remover(t), 2))
	require.Empty(t, residue.Of(t, "secret", home))
	require.NotEmpty(t, residue.Of(t, "kept", home))
}

func TestTheRemoverHasOnlyTheAgentsRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
	t.Parallel()
	home := t.TempDir()
	write(t, home, map[string]string{"projects/own/" + ours: "secret", "projects/roots/" + theirs: "kept"})
	for _, dir := range []string{home, filepath.Dir(home)} {
		require.NoError(t, os.Chmod(dir, 0o755)) //nolint:gosec // It is a folder.
	}
	for _, name := range []string{"projects/own", "projects/own/" + ours, "projects/roots/" + theirs} {
		require.NoError(t, os.Chown(filepath.Join(home, name), 54321, 54321))
	}
	as := sessions.Worker{Program: "/proc/self/exe", User: &syscall.Credential{Uid: 54321, Gid: 54321}}
	err := as.Remove(t.Context(), []sessions.Session{{ID: theirs, Layout: layoutIn(home)}, {ID: ours, Layout: layoutIn(home)}})
	require.ErrorContains(t, err, "permission denied")
	require.Empty(t, residue.Of(t, "secret", home))
	require.NotEmpty(t, residue.Of(t, "kept", home))
}
