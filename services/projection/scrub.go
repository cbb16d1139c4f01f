package projection

import (
	"context"
	"database/sql"
	"encoding/binary"
	"slices"
)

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
