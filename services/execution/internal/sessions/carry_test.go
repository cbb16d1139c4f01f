package sessions_test

import (
	"database/sql"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/residue"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

const carriedID = "564e59cb-8ef1-476c-9bc5-a66a6a12ca1b"

var (
	carried = sessions.Session{ID: carriedID, Layout: sessions.Layout{Form: sessions.UUID}}
	inFiles = sessions.Carry{Home: ".agent", Slug: filepath.Base, Files: []string{"{dir}/{id}.jsonl", "{dir}/{id}"}}
	inRows  = sessions.Carry{Home: ".agent", Database: "*.db", Rows: map[string]string{
		"migration": "TRUE", "missing": "TRUE", "share": "FALSE",
	}}
)

func homeWith(t *testing.T, carry sessions.Carry, files map[string]string) sessions.Place {
	t.Helper()
	place := sessions.Place{Carry: carry, Root: t.TempDir(), Scratch: t.TempDir()}
	for name, content := range files {
		path := filepath.Join(place.Root, carry.Home, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return place
}

func TestASessionMovesToAnotherWorkspace(t *testing.T) {
	const record = `{"cwd":"/data/old"}` + "\n" + `{"thinking":"in /data/old","signature":"x"}` + "\n"
	from := homeWith(t, inFiles, map[string]string{
		"old/" + carriedID + ".jsonl": record, "old/" + carriedID + "/output": "long", "old/other.jsonl": "other",
		"login.json": "login",
	})
	aside := filepath.Join(from.Root, ".agent/old", carriedID)
	require.NoError(t, os.Symlink("../../login.json", aside+"/link"))
	require.NoError(t, syscall.Mkfifo(aside+"/pipe", 0o600))
	session, err := remover(t).Take(t.Context(), from, carried, "/data/old")
	require.NoError(t, err)
	assert.Len(t, session.Files, 2)

	to := homeWith(t, inFiles, map[string]string{"new/" + carriedID + "/later": "a later turn"})
	for _, name := range []string{"settings.json", "../.profile", "{dir}/" + carriedID + "/../../settings.json"} {
		session.Files[name] = []byte("planted")
	}
	require.NoError(t, remover(t).Put(t.Context(), to, carried.Layout, session, "/data/new"))
	moved, err := os.ReadFile(filepath.Join(to.Root, ".agent/new", carriedID+".jsonl"))
	require.NoError(t, err)
	assert.Equal(t, strings.Replace(record, "old", "new", 1), string(moved))
	assert.FileExists(t, filepath.Join(to.Root, ".agent/new", carriedID, "output"))
	assert.Empty(t, residue.Of(t, "planted", to.Root))
	assert.Empty(t, residue.Of(t, "a later turn", to.Root))
}

func TestOnlyAHugeRecordCostsTheSession(t *testing.T) {
	record, output := "w/"+carriedID+".jsonl", "w/"+carriedID+"/output"
	from := homeWith(t, inFiles, map[string]string{record: "{}", output: ""})
	require.NoError(t, os.Truncate(filepath.Join(from.Root, ".agent", output), checkpoint.MaxSession))
	session, err := remover(t).Take(t.Context(), from, carried, "/w")
	require.NoError(t, err)
	assert.Len(t, session.Files, 1)

	require.NoError(t, os.Truncate(filepath.Join(from.Root, ".agent", record), checkpoint.MaxSession+1))
	_, err = remover(t).Take(t.Context(), from, carried, "/w")
	require.ErrorContains(t, err, sessions.ErrTooLarge.Error())
}

func TestOnlyTheSessionsRowsAreCarried(t *testing.T) {
	open := func(place sessions.Place) *sql.DB {
		db, err := sql.Open("sqlite", filepath.Join(place.Root, ".agent/all.db"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	from := homeWith(t, inRows, map[string]string{"all.db": ""})
	_, err := open(from).ExecContext(t.Context(), strings.ReplaceAll(`PRAGMA journal_mode = WAL;
		CREATE TABLE session (id text PRIMARY KEY, dir text); CREATE TABLE migration (id text);
		CREATE TABLE part (id text, session_id text, data, n); CREATE INDEX part_session ON part (session_id);
		CREATE TABLE account (id text, token text); CREATE TABLE share (session_id text, secret text);
		INSERT INTO session VALUES ('ID', '/data/old'), ('other', 'private'); INSERT INTO migration VALUES ('m1');
		INSERT INTO part VALUES ('a', 'ID', '{"text":"é\n"}', 9007199254740993), ('b', 'ID', x'00ff', 0.25),
			('c', 'ID', NULL, '7'), ('d', 'other', 'private', 1);
		INSERT INTO account VALUES ('a', 'private'); INSERT INTO share VALUES ('ID', 'private')`, "'ID'", "'"+carriedID+"'"))
	require.NoError(t, err)
	session, err := remover(t).Take(t.Context(), from, carried, "/data/old")
	require.NoError(t, err)
	assert.NotContains(t, string(slices.Concat(slices.Collect(maps.Values(session.Files))...)), "private")

	to := homeWith(t, inRows, map[string]string{"all.db-wal": "stale"})
	require.NoError(t, remover(t).Put(t.Context(), to, carried.Layout, session, "/data/new"))
	var got string
	require.NoError(t, open(to).QueryRowContext(t.Context(), `SELECT group_concat(quote(data) || ' ' || quote(n), ', ') ||
		(SELECT ' ' || dir || ' ' || migration.id FROM session, migration) FROM part INDEXED BY part_session`).Scan(&got))
	assert.Equal(t, `'{"text":"é\n"}' 9007199254740993, X'00FF' 0.25, NULL '7' /data/new m1`, got)

	// A link does not lead to another database.
	linked := homeWith(t, inRows, map[string]string{"other": ""})
	require.NoError(t, os.Symlink(filepath.Join(from.Root, ".agent/all.db"), filepath.Join(linked.Root, ".agent/all.db")))
	none, err := remover(t).Take(t.Context(), linked, carried, "/data/old")
	require.NoError(t, err)
	assert.Empty(t, none.Files)

	// Nor does a copy from the store write another file.
	outside := filepath.Join(t.TempDir(), "outside")
	session.Files["{rows}/all.db/sqlite_master"] = []byte(`["CREATE TABLE a (b); COMMIT; VACUUM INTO '` + outside + `'"]`)
	require.Error(t, remover(t).Put(t.Context(), homeWith(t, inRows, nil), carried.Layout, session, "/data/new"))
	assert.NoFileExists(t, outside)
}
