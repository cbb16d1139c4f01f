package projection

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"syscall"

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
		sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_FSYNC,
		sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE,
	}, failure.Code())
}

// position is a point in one incarnation of the events stream.
type position struct {
	stream   int64
	sequence uint64
}

// database is an open SQLite file. Anyone may read from pool, and one goroutine writes.
type database struct {
	pool *sql.DB
	// The writer has conn to itself, so that it never queues behind readers, and
	// prepares each statement once.
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	scrubber   scrubber
	// textless is set if the database is to have no events and no passages.
	textless bool
}

var pragmas = []string{
	"busy_timeout(5000)",
	"auto_vacuum(FULL)", // Pages that fall free go back to the disk, or a delete would make no room there.
	"journal_mode(WAL)",
	"synchronous(NORMAL)", // A power cut may undo the last transactions, which are then applied again.
	"secure_delete(ON)",   // Otherwise a row's earlier versions would outlast its family.
	"journal_size_limit(4194304)",
	// A checkpoint syncs the log. At the default of 1,000 pages, a NATS on the same disk would wait 10 ms for that.
	"wal_autocheckpoint(128)",
}

// openDatabase opens or creates a database, and returns how far it has come. A new
// one belongs to the stream given.
func openDatabase(ctx context.Context, path string, stream int64) (*database, position, error) {
	address := url.URL{Scheme: "file", Path: path, RawQuery: url.Values{"_pragma": pragmas}.Encode()}
	pool, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, position{}, err
	}
	const connections = 8
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)

	conn, err := pool.Conn(ctx)
	if err != nil {
		return nil, position{}, errors.Join(fmt.Errorf("open %s: %w", path, err), pool.Close())
	}
	// A crash may have come between an erasure and the scrubbing.
	db := &database{pool: pool, conn: conn, statements: map[string]*sql.Stmt{}, scrubber: scrubber{inPages: true}}
	err = db.transact(ctx, func(tx *tx) {
		if !tx.lookUp(`SELECT 1 FROM sqlite_schema`, nil, new(int)) {
			tx.exec(schema)
			tx.exec(`INSERT INTO progress VALUES (?, ?, 0, NULL)`, version(), stream)
		}
	})
	if err != nil {
		db.close()
		return nil, position{}, fmt.Errorf("open %s: %w", path, err)
	}
	at, err := db.verify(ctx)
	if err != nil {
		db.close()
		return nil, position{}, fmt.Errorf("%w: %w", errUnusable, err)
	}
	return db, at, nil
}

// close reports nothing, because whatever is lost is read from the stream again.
func (db *database) close() {
	for _, statement := range db.statements {
		_ = statement.Close()
	}
	_ = db.conn.Close()
	_ = db.pool.Close()
}

func version() string { return fmt.Sprintf("schema %d, state %d", schemaVersion, thread.StateVersion) }

func (db *database) verify(ctx context.Context) (at position, err error) {
	var health, found string
	if err := db.pool.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&health); err != nil {
		return at, err
	}
	if health != "ok" {
		return at, errors.New(health)
	}
	row := db.pool.QueryRowContext(ctx, `SELECT version, stream, sequence FROM progress`)
	if err := row.Scan(&found, &at.stream, &at.sequence); err != nil {
		return at, err
	}
	if found != version() {
		return at, fmt.Errorf("it has %s, and this release has %s", found, version())
	}
	return at, nil
}

// transact does not let ctx end the transaction. It is short, and the driver
// would start a goroutine for each statement to watch the context.
func (db *database) transact(ctx context.Context, work func(*tx)) error {
	ctx = context.WithoutCancel(ctx)
	if err := db.commit(ctx, work); err != nil {
		return err
	}
	return db.scrubber.scrub(ctx, db)
}

func (db *database) commit(ctx context.Context, work func(*tx)) error {
	outer, inner := &tx{db: db, ctx: ctx}, &tx{db: db, ctx: ctx}
	outer.exec(`BEGIN IMMEDIATE`)
	if outer.err != nil {
		return outer.err
	}
	work(inner)
	if inner.err != nil {
		outer.exec(`ROLLBACK`)
	} else {
		outer.exec(`COMMIT`)
	}
	return errors.Join(inner.err, outer.err)
}

// tx is a transaction. Like a bufio.Writer, it keeps its first error and then does nothing
// more: a write is skipped, a look-up finds no row, and in the end all is rolled back.
type tx struct {
	db  *database
	ctx context.Context
	err error
}

// ok notes an error, which may be nil, and reports whether the transaction goes on.
func (t *tx) ok(err error) bool {
	if t.err == nil {
		t.err = err
	}
	return t.err == nil
}

func (t *tx) prepare(query string) (statement *sql.Stmt, ok bool) {
	if t.err == nil && t.db.statements[query] == nil {
		statement, t.err = t.db.conn.PrepareContext(t.ctx, query)
		if t.err == nil {
			t.db.statements[query] = statement
		}
	}
	return t.db.statements[query], t.err == nil
}

// exec returns the id of the row that it inserted, if it did.
func (t *tx) exec(query string, args ...any) (id int64) {
	statement, ok := t.prepare(query)
	if !ok {
		return 0
	}
	result, err := statement.ExecContext(t.ctx, args...)
	if t.ok(err) {
		id, t.err = result.LastInsertId()
	}
	return id
}

// lookUp reads the first row, if there is one.
func (t *tx) lookUp(query string, args []any, columns ...any) (found bool) {
	statement, ok := t.prepare(query)
	if !ok {
		return false
	}
	err := statement.QueryRowContext(t.ctx, args...).Scan(columns...)
	return !errors.Is(err, sql.ErrNoRows) && t.ok(err)
}

// blob is a column that holds v as MessagePack. To be read into, v is a pointer, and NULL leaves it as it is.
type blob struct {
	v any
	// size is that of the column, once it has been read or written.
	size int
}

func packed(v any) *blob { return &blob{v: v} }

func (b *blob) Value() (driver.Value, error) {
	data, err := contracts.MessagePack.Marshal(b.v)
	b.size = len(data)
	return data, err
}

func (b *blob) Scan(column any) error {
	if column == nil {
		return nil
	}
	data, _ := column.([]byte) // The tables are strict.
	b.size = len(data)
	if err := contracts.Unmarshal(data, b.v); err != nil {
		return fmt.Errorf("%w: a row is damaged: %w", errUnusable, err)
	}
	return nil
}

// claimDatabase returns the path of the first database in dir that no other
// replica uses. The claim lasts until release is called or the process ends.
func claimDatabase(dir string) (path string, release func(), err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return "", nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", nil, err
	}
	for n := 1; ; n++ {
		base := filepath.Join(dir, fmt.Sprintf("lists-%d", n))
		// The lock has a file of its own, because a rebuild deletes the database's.
		lock, err := os.OpenFile(base+".lock", os.O_CREATE|os.O_RDWR, 0o600)
		if err != nil {
			return "", nil, err
		}
		err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return base + ".db", func() { _ = lock.Close() }, nil
		}
		_ = lock.Close()
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return "", nil, fmt.Errorf("lock %s: %w", lock.Name(), err)
		}
	}
}

// removeDatabase takes the main file first: SQLite ignores a log without one,
// but would trust a main file that has lost its log.
func removeDatabase(path string) error {
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// scrubber removes the copies of erased rows that secure_delete does not reach.
type scrubber struct {
	// inPages and inLog are set while there may be such copies there.
	inPages, inLog bool
}

// scrub follows a transaction. What a full disk or a long query hinders is left to the next call.
func (s *scrubber) scrub(ctx context.Context, db *database) error {
	if s.inPages {
		err := clearGaps(ctx, db)
		if lacksRoom(err) {
			return nil
		}
		if err != nil {
			return err
		}
		s.inPages, s.inLog = false, true
	}
	if !s.inLog {
		return nil
	}
	var pages, copied int
	return db.conn.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&s.inLog, &pages, &copied)
}

// clearGaps zeroes the unused middle of each page, where SQLite leaves the rows that it has
// moved to another. VACUUM would too, but takes longer, and room for two more databases.
func clearGaps(ctx context.Context, db *database) error {
	stale, err := stalePages(ctx, db)
	if err != nil {
		return err
	}
	// Short transactions keep the log small. Nothing else writes between them, so no page moves.
	for some := range slices.Chunk(stale, 256) {
		err := db.commit(ctx, func(tx *tx) {
			for _, number := range some {
				var page []byte
				if tx.lookUp(`SELECT data FROM sqlite_dbpage WHERE pgno = ?`, []any{number}, &page) {
					clear(gapOf(page))
					tx.exec(`UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?`, page, number)
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// stalePages returns those whose gap is not blank. The first has only the schema.
func stalePages(ctx context.Context, db *database) (numbers []int64, err error) {
	rows, err := db.conn.QueryContext(ctx, `
		SELECT pgno, data FROM dbstat CROSS JOIN sqlite_dbpage ON pgno = pageno
		WHERE pagetype IN ('leaf', 'internal') AND pageno > 1`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var (
			number int64
			page   sql.RawBytes
		)
		if err := rows.Scan(&number, &page); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(gapOf(page), func(b byte) bool { return b != 0 }) {
			numbers = append(numbers, number)
		}
	}
	return numbers, rows.Err()
}

// gapOf returns what lies between a b-tree page's cell pointers and its cells.
// See https://sqlite.org/fileformat2.html#b_tree_pages.
func gapOf(page []byte) []byte {
	const leafFlag, leafHeader, interiorHeader = 0x08, 8, 12
	header := interiorHeader
	if page[0]&leafFlag != 0 {
		header = leafHeader
	}
	from, to := header+2*int(binary.BigEndian.Uint16(page[3:])), int(binary.BigEndian.Uint16(page[5:]))
	if from > to || to > len(page) { // It is damaged, which a query will find.
		return nil
	}
	return page[from:to]
}
