package projection

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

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

// lacksRoom reports whether err is what a full disk or a quota causes.
func lacksRoom(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && slices.Contains([]int{
		sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_FSYNC, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE,
	}, failure.Code())
}

// position is a point in one incarnation of the events stream.
type position struct {
	stream   int64
	sequence uint64
}

// store is a database. Anyone may read from db, and one goroutine writes.
type store struct {
	db *sql.DB
	*writer
}

// openStore opens or creates a database, and returns how far it has come. A new
// one belongs to the stream given.
func openStore(ctx context.Context, path string, stream int64) (store, position, error) {
	// A power cut may undo the last transactions, which are then applied again.
	// Every write deletes securely, or a row's earlier versions would outlast its family.
	// Pages that fall free go back to the disk, or a delete would make no room there.
	options := url.Values{"_pragma": {
		"busy_timeout(5000)", "auto_vacuum(FULL)", "journal_mode(WAL)", "synchronous(NORMAL)", "secure_delete(ON)", "journal_size_limit(4194304)",
		// A checkpoint syncs the log. At the default of 1,000 pages, a NATS on the same disk would wait 10 ms for that.
		"wal_autocheckpoint(128)",
	}}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
	if err != nil {
		return store{}, position{}, err
	}
	const connections = 8
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)

	conn, err := db.Conn(ctx)
	if err != nil {
		return store{}, position{}, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	// A crash may have come between an erasure and the scrubbing.
	s := store{db, &writer{conn: conn, statements: map[string]*sql.Stmt{}, erased: scrubber{inPages: true}}}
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

// close reports nothing, because whatever is lost is read from the stream again.
func (s store) close() {
	s.release()
	_ = s.db.Close()
}

func version() string { return fmt.Sprintf("schema %d, state %d", schemaVersion, thread.StateVersion) }

func (s store) createIfEmpty(ctx context.Context, stream int64) error {
	return s.transact(ctx, func(ctx context.Context) error {
		var objects int
		if _, err := s.lookUp(ctx, `SELECT count(*) FROM sqlite_schema`, nil, &objects); err != nil || objects > 0 {
			return err
		}
		if err := s.exec(ctx, schema); err != nil {
			return err
		}
		return s.exec(ctx, `INSERT INTO progress VALUES (?, ?, 0, NULL)`, version(), stream)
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

func (s store) advance(ctx context.Context, last commit) error {
	mark, err := contracts.MessagePack.Marshal(last.landmark())
	if err != nil {
		return err
	}
	return s.exec(ctx, `UPDATE progress SET sequence = ?, landmark = ?`, last.sequence, mark)
}

func (s store) landmark(ctx context.Context) (l landmark, err error) {
	var mark []byte
	if err := s.db.QueryRowContext(ctx, `SELECT landmark FROM progress`).Scan(&mark); err != nil || mark == nil {
		return l, err
	}
	return l, decodeBlob(mark, &l)
}

func decodeBlob(blob []byte, v any) error {
	if err := contracts.Unmarshal(blob, v); err != nil {
		return fmt.Errorf("%w: a row is damaged: %w", errUnusable, err)
	}
	return nil
}
