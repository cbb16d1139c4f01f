package projection

import (
	"context"
	"database/sql"
	"errors"
)

// writer has a connection to itself, so that it never queues behind readers, and
// prepares each statement once.
type writer struct {
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	erased     scrubber
	// textless is set if the database is to have no events and no passages.
	textless bool
}

// transact does not let ctx end the transaction. It is short, and the driver
// would start a goroutine for each statement to watch the context.
func (w *writer) transact(ctx context.Context, work func(context.Context) error) error {
	ctx = context.WithoutCancel(ctx)
	if err := w.commit(ctx, work); err != nil {
		return err
	}
	return w.erased.scrub(ctx, w)
}

func (w *writer) commit(ctx context.Context, work func(context.Context) error) error {
	if err := w.exec(ctx, `BEGIN IMMEDIATE`); err != nil {
		return err
	}
	if err := work(ctx); err != nil {
		return errors.Join(err, w.exec(ctx, `ROLLBACK`))
	}
	return w.exec(ctx, `COMMIT`)
}

func (w *writer) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	if statement := w.statements[query]; statement != nil {
		return statement, nil
	}
	statement, err := w.conn.PrepareContext(ctx, query)
	if err == nil {
		w.statements[query] = statement
	}
	return statement, err
}

func (w *writer) exec(ctx context.Context, query string, args ...any) error {
	_, err := w.insert(ctx, query, args...)
	return err
}

// insert is exec, and returns the id of the new row.
func (w *writer) insert(ctx context.Context, query string, args ...any) (int64, error) {
	statement, err := w.prepare(ctx, query)
	if err != nil {
		return 0, err
	}
	result, err := statement.ExecContext(ctx, args...)
	if err != nil {
		return 0, err
	}
	return result.LastInsertId()
}

// lookUp reads the first row, if there is one.
func (w *writer) lookUp(ctx context.Context, query string, args []any, columns ...any) (found bool, err error) {
	statement, err := w.prepare(ctx, query)
	if err != nil {
		return false, err
	}
	err = statement.QueryRowContext(ctx, args...).Scan(columns...)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

func (w *writer) release() {
	for _, statement := range w.statements {
		_ = statement.Close()
	}
	_ = w.conn.Close()
}
