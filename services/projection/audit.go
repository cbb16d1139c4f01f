package projection

import (
	"context"

	"github.com/belay-run/belay/contracts"
)

// The audit is in the stream's order. By time, an entry from a dispatch replica
// with a slow clock could land behind a reader's cursor.
const (
	selectAudit = `
		SELECT sequence, thread, seq, entry FROM audit
		WHERE project = ?1 AND (sequence, seq) > (?2, ?3) AND time >= ?4`
	ofOneThread = ` AND thread = ?5`
	oldestFirst = ` ORDER BY sequence, seq`
)

func (r reader) Audit(ctx context.Context, project string, query contracts.AuditQuery) (page contracts.AuditPage, err error) {
	var from cursor
	if err := from.parse(contracts.VerbAudit, query.Cursor); err != nil {
		return page, err
	}
	statement, args := selectAudit, []any{project, from.rank, from.number, nanoseconds(query.Since)}
	if query.Thread != "" {
		if no := contracts.CheckName("thread", query.Thread); no != nil {
			return page, no
		}
		statement, args = statement+ofOneThread, append(args, query.Thread)
	}
	page.Entries, page.Next, err = readPage[contracts.AuditEntry](ctx, r, contracts.VerbAudit, query.Limit, statement+oldestFirst, args...)
	return page, err
}

func saveAudit(ctx context.Context, w *writer, project string, sequence uint64, entries ...contracts.AuditEntry) error {
	for _, e := range entries {
		entry, err := contracts.MessagePack.Marshal(e)
		if err != nil {
			return err
		}
		if err := w.exec(ctx, `REPLACE INTO audit VALUES (?, ?, ?, ?, ?, ?)`, project, sequence, e.Seq, e.Thread, e.Time.UnixNano(), entry); err != nil {
			return err
		}
	}
	return nil
}
