package sessions

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
)

// A session in a database is carried as text, in which secrets can be masked and to which a turn
// only adds. Under rowsPrefix and the database's name, there is a file for each table, and one
// named schemaName. Each line is a list in JSON: of a table's columns, of a row, or of one statement.
const (
	rowsPrefix = "{rows}/"
	schemaName = "sqlite_master"
)

// mostDatabase bounds one in a thread's HOME, which has indexes and earlier sessions too.
const mostDatabase = 8 * checkpoint.MaxSession

func quoted(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// takeRows takes nothing unless a database has the session.
func (j job) takeRows(folder fs.FS, b *bundle) error {
	if j.Database == "" {
		return nil
	}
	names, _ := fs.Glob(folder, j.Database) // Only a bad pattern fails.
	for _, name := range latestFirst(folder, names) {
		file := filepath.Join(j.Users, name)
		if j.Users == "" {
			file = filepath.Join(j.Scratch, name)
			if err := copyDatabase(folder, name, file); err != nil {
				return err
			}
		}
		err := inDatabase(file, func(ctx context.Context, db *sql.DB) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			return errors.Join(j.dump(ctx, tx, rowsPrefix+name+"/", b), tx.Rollback())
		})
		if err != nil || len(b.files) > 0 {
			return err
		}
	}
	return nil
}

// copyDatabase copies one with its log, as SQLite would follow an agent's links out of its HOME.
func copyDatabase(folder fs.FS, name, to string) error {
	state := func() (text string) {
		for _, suffix := range []string{"", "-wal"} {
			if info, err := fs.Lstat(folder, name+suffix); err == nil {
				text += fmt.Sprintln(info.Size(), info.ModTime())
			}
		}
		return text
	}
	for range 10 {
		before := state()
		for _, suffix := range []string{"", "-wal"} {
			if err := copyFile(folder, name+suffix, to+suffix); err != nil {
				return err
			}
		}
		if state() == before {
			return nil
		}
	}
	return fmt.Errorf("%s keeps changing", name)
}

// copyFile makes an empty file of one that is missing.
func copyFile(folder fs.FS, name, to string) error {
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	switch info, err := fs.Lstat(folder, name); {
	case err != nil || !info.Mode().IsRegular():
		return nil
	case info.Size() > mostDatabase:
		return ErrTooLarge
	}
	in, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer in.Close()
	_, err = io.Copy(out, io.LimitReader(in, mostDatabase))
	return err
}

func (j job) dump(ctx context.Context, tx *sql.Tx, prefix string, b *bundle) error {
	conditions := map[string]string{}
	err := eachRow(ctx, tx, keyed, nil, func(names [][]byte) error {
		table := string(names[0])
		conditions[table] = strings.TrimPrefix(conditions[table]+" OR "+quoted(string(names[1]))+" = :id", " OR ")
		return nil
	})
	maps.DeleteFunc(conditions, func(table, _ string) bool { return j.Rows[table] != "" })
	for _, table := range slices.Sorted(maps.Keys(conditions)) {
		err = cmp.Or(err, j.dumpTable(ctx, tx, table, conditions[table], prefix, b))
	}
	if err != nil || len(b.files) == 0 {
		return err
	}
	for table, condition := range j.Rows {
		err = cmp.Or(err, j.dumpTable(ctx, tx, table, condition, prefix, b))
	}
	const schema = `SELECT json_array(sql) FROM sqlite_master
		WHERE type IN ('table', 'index') AND name NOT LIKE 'sqlite_%' ORDER BY type DESC, name`
	return cmp.Or(err, eachRow(ctx, tx, schema, nil, func(line [][]byte) error {
		return b.add(prefix+schemaName, append(line[0], '\n'))
	}))
}

// dumpTable adds no file for a table that is missing, or has no such row.
func (j job) dumpTable(ctx context.Context, tx *sql.Tx, table, condition, prefix string, b *bundle) error {
	var columns, values []string
	err := eachRow(ctx, tx, "SELECT name FROM pragma_table_info(?)", []any{table}, func(name [][]byte) error {
		const value = `CASE typeof(%[1]s) WHEN 'blob' THEN json_object('hex', hex(%[1]s)) ELSE %[1]s END`
		columns, values = append(columns, string(name[0])), append(values, fmt.Sprintf(value, quoted(string(name[0]))))
		return nil
	})
	if err != nil || len(columns) == 0 {
		return err
	}
	head, _ := json.Marshal(columns) // Strings always encode.
	head = append(head, '\n')
	query := fmt.Sprintf("SELECT json_array(%s) FROM %s WHERE (%s) AND :id NOTNULL ORDER BY rowid",
		strings.Join(values, ", "), quoted(table), condition)
	return eachRow(ctx, tx, query, []any{sql.Named("id", j.Session.ID)}, func(line [][]byte) error {
		defer func() { head = nil }()
		return b.add(prefix+table, slices.Concat(head, line[0], []byte("\n")))
	})
}

// putRows makes a new database, with nothing but the session.
func (j job) putRows(write func(name string, content []byte) error) error {
	for name, schema := range j.Session.Files {
		database, isSchema := strings.CutSuffix(strings.TrimPrefix(name, rowsPrefix), "/"+schemaName)
		if matches, _ := path.Match(j.Database, database); !isSchema || !matches {
			continue
		}
		file := filepath.Join(j.Scratch, "new.db")
		if err := os.WriteFile(file, nil, 0o600); err != nil {
			return err
		}
		err := inDatabase(file, func(ctx context.Context, db *sql.DB) error {
			db.SetMaxOpenConns(1)
			_, err := db.ExecContext(ctx, "PRAGMA foreign_keys = 0; PRAGMA synchronous = 0; PRAGMA max_page_count = 131072")
			if err != nil {
				return err
			}
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			if err := j.load(ctx, tx, schema, rowsPrefix+database+"/"); err != nil {
				return errors.Join(err, tx.Rollback())
			}
			return tx.Commit()
		})
		content, unread := os.ReadFile(file)
		if err := cmp.Or(err, unread); err != nil {
			return err
		}
		return write(database, content)
	}
	return nil
}

// creates matches one statement that makes an empty table or an index. Others could write any file.
var creates = regexp.MustCompile(`^CREATE (TABLE [^\s(;]+\s*\(|(UNIQUE )?INDEX )[^;]*$`)

func (j job) load(ctx context.Context, tx *sql.Tx, schema []byte, prefix string) error {
	for line := range bytes.Lines(schema) {
		var statement [1]string
		if json.Unmarshal(line, &statement) != nil || !creates.MatchString(statement[0]) {
			return fmt.Errorf("its database has a part that cannot be made again: %.100q", line)
		}
		if _, err := tx.ExecContext(ctx, statement[0]); err != nil {
			return err
		}
	}
	for name, content := range j.Session.Files {
		if table, ours := strings.CutPrefix(name, prefix); ours && table != schemaName {
			if err := loadTable(ctx, tx, table, content); err != nil {
				return fmt.Errorf("table %.100q: %w", table, err)
			}
		}
	}
	return nil
}

func loadTable(ctx context.Context, tx *sql.Tx, table string, content []byte) error {
	var columns, values []string
	head, rows, _ := bytes.Cut(content, []byte("\n"))
	if err := json.Unmarshal(head, &columns); err != nil {
		return err
	}
	for i, column := range columns {
		const value = `iif(json_type(?1, '$[%[1]d]') = 'object', unhex(?1 ->> '$[%[1]d].hex'), ?1 ->> %[1]d)`
		columns[i], values = quoted(column), append(values, fmt.Sprintf(value, i))
	}
	insert, err := tx.PrepareContext(ctx, fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)",
		quoted(table), strings.Join(columns, ", "), strings.Join(values, ", ")))
	if err != nil {
		return err
	}
	defer insert.Close()
	for row := range bytes.Lines(rows) {
		if _, err := insert.ExecContext(ctx, string(row)); err != nil {
			return err
		}
	}
	return nil
}
