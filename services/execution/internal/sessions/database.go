package sessions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"

	_ "modernc.org/sqlite" // The driver.
)

// keyed lists the columns, of whichever table, in which agents have a session's id. So a
// table that a later version adds is covered too.
const keyed = `SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
	WHERE t.type = 'table' AND c.name IN ('id', 'session_id', 'thread_id', 'aggregate_id')`

// inDatabase works on one that other sessions' agents may be using.
func inDatabase(path string, work func(context.Context, *sql.DB) error) error {
	address := url.URL{Scheme: "file", Path: path, RawQuery: "mode=rw&_pragma=busy_timeout(5000)&_pragma=foreign_keys(1)"}
	db, err := sql.Open("sqlite", address.String())
	if err == nil {
		err = errors.Join(work(context.Background(), db), db.Close()) // The process is killed if it takes too long.
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// deleteRows removes a session. First it shows see each value that is to go.
func deleteRows(ctx context.Context, db *sql.DB, id string, see func([]byte) error) (err error) {
	var selections []string
	err = eachRow(ctx, db, keyed, nil, func(names [][]byte) error {
		selections = append(selections, fmt.Sprintf(`FROM "%s" WHERE "%s" = ?`, strings.ReplaceAll(string(names[0]), `"`, `""`), names[1]))
		return nil
	})
	for _, selection := range selections {
		if err == nil {
			err = eachRow(ctx, db, "SELECT * "+selection, []any{id}, func(values [][]byte) (err error) {
				for _, value := range values {
					err = errors.Join(err, see(value))
				}
				return err
			})
		}
	}
	for _, selection := range selections {
		if err == nil {
			_, err = db.ExecContext(ctx, "DELETE "+selection, id) //nolint:gosec // The names are quoted.
		}
	}
	return err
}

// rewrite gets deleted rows, and all that they were before, out of the free pages and the log.
func rewrite(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, "VACUUM")
	var busy, pages, moved int
	if err == nil {
		err = db.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&busy, &pages, &moved)
	}
	if busy != 0 {
		return errors.New("its log cannot be emptied while another program reads it")
	}
	return err
}

func eachRow(ctx context.Context, db *sql.DB, query string, args []any, see func(values [][]byte) error) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	values, targets := make([][]byte, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	for err == nil && rows.Next() {
		if err = rows.Scan(targets...); err == nil {
			err = see(values)
		}
	}
	return errors.Join(err, rows.Err())
}
