package projection

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
)

// schemaVersion changes with the schema, and with what the rows hold.
const schemaVersion = 3

// Times are Unix nanoseconds, and blobs are MessagePack.
const schema = `
CREATE TABLE progress (
	version  TEXT    NOT NULL,
	stream   INTEGER NOT NULL, -- when the stream was created
	sequence INTEGER NOT NULL  -- the last message of it that the rows reflect
) STRICT;

CREATE TABLE families (
	project    TEXT    NOT NULL,
	thread     TEXT    NOT NULL,
	status     TEXT    NOT NULL,
	updated_at INTEGER NOT NULL,
	broken     TEXT    NOT NULL, -- why the journal cannot be continued, or ''
	summary    BLOB,             -- NULL if the thread was never created
	state      BLOB    NOT NULL,
	PRIMARY KEY (project, thread)
) STRICT;
CREATE INDEX families_by_activity ON families (project, updated_at, thread);

CREATE TABLE requests (
	project   TEXT    NOT NULL,
	thread    TEXT    NOT NULL,
	number    INTEGER NOT NULL,
	raised_at INTEGER NOT NULL,
	request   BLOB    NOT NULL,
	PRIMARY KEY (project, thread, number)
) STRICT;
CREATE INDEX requests_by_age ON requests (project, raised_at, thread, number);

CREATE TABLE audit (
	project  TEXT    NOT NULL,
	sequence INTEGER NOT NULL, -- of the commit, in the stream
	seq      INTEGER NOT NULL, -- of the event, in its family
	thread   TEXT    NOT NULL,
	time     INTEGER NOT NULL,
	entry    BLOB    NOT NULL,
	PRIMARY KEY (project, sequence, seq)
) STRICT;
CREATE INDEX audit_by_thread ON audit (project, thread, sequence, seq);

CREATE TABLE schedules (
	project  TEXT    NOT NULL,
	thread   TEXT    NOT NULL,
	id       TEXT    NOT NULL,
	seq      INTEGER NOT NULL, -- of the event that added it
	schedule BLOB    NOT NULL,
	PRIMARY KEY (project, thread, id)
) STRICT;
`

// errUnusable marks a database that only a rebuild can mend.
var errUnusable = errors.New("the database cannot be used")

func needsRebuild(err error) bool {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		const primaryCode = 0xff
		if code := failure.Code() & primaryCode; code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB {
			return true
		}
	}
	return errors.Is(err, errUnusable)
}

// position is a point in one incarnation of the events stream.
type position struct {
	stream   int64
	sequence uint64
}

type store struct{ db *sql.DB }

// openStore opens or creates a database, and returns how far it has come. A new
// one belongs to the stream given.
func openStore(ctx context.Context, path string, stream int64) (store, position, error) {
	// A power cut may undo the last transactions, which are then applied again.
	options := url.Values{"_pragma": {"busy_timeout(5000)", "journal_mode(WAL)", "synchronous(NORMAL)"}, "_txlock": {"immediate"}}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
	if err != nil {
		return store{}, position{}, err
	}
	const connections = 8
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)

	s := store{db}
	if err := s.createIfEmpty(ctx, stream); err != nil {
		s.close()
		return store{}, position{}, fmt.Errorf("open %s: %w", path, err)
	}
	at, err := s.verify(ctx)
	if err != nil {
		s.close()
		return store{}, position{}, fmt.Errorf("%w: %w", errUnusable, err)
	}
	return s, at, nil
}

func (s store) close() { _ = s.db.Close() } // Whatever is lost is read from the stream again.

func version() string { return fmt.Sprintf("schema %d, state %d", schemaVersion, thread.StateVersion) }

func (s store) createIfEmpty(ctx context.Context, stream int64) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		var objects int
		if err := tx.QueryRowContext(ctx, `SELECT count(*) FROM sqlite_schema`).Scan(&objects); err != nil || objects > 0 {
			return err
		}
		if _, err := tx.ExecContext(ctx, schema); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO progress VALUES (?, ?, 0)`, version(), stream)
		return err
	})
}

func (s store) verify(ctx context.Context) (at position, err error) {
	var health, found string
	if err := s.db.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&health); err != nil {
		return at, err
	}
	if health != "ok" {
		return at, errors.New(health)
	}
	if err := s.db.QueryRowContext(ctx, `SELECT version, stream, sequence FROM progress`).Scan(&found, &at.stream, &at.sequence); err != nil {
		return at, err
	}
	if found != version() {
		return at, fmt.Errorf("it has %s, and this release has %s", found, version())
	}
	return at, nil
}

// transact does not let ctx end the transaction, because database/sql would roll
// it back in the background, where it could outlast the claim on the file.
func (s store) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func decodeBlob(blob []byte, v any) error {
	if err := contracts.Unmarshal(blob, v); err != nil {
		return fmt.Errorf("%w: a row is damaged: %w", errUnusable, err)
	}
	return nil
}
