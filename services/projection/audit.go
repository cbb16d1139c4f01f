package projection

import (
	"context"
	"database/sql"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/api"
	"github.com/belay-run/belay/pkg/thread"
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

func (r *replica) audit(ctx context.Context, c api.Call) (page contracts.AuditPage, err error) {
	var query contracts.AuditQuery
	if no := contracts.Parse(c.Body, &query); no != nil {
		return page, no
	}
	var from cursor
	if err := from.parse(c.Verb, query.Cursor); err != nil {
		return page, err
	}
	// Unlike UnixNano, Sub is defined for any year.
	statement, args := selectAudit, []any{c.Project, from.rank, from.number, query.Since.Sub(time.Unix(0, 0)).Nanoseconds()}
	if query.Thread != "" {
		if no := contracts.CheckName("thread", query.Thread); no != nil {
			return page, no
		}
		statement, args = statement+ofOneThread, append(args, query.Thread)
	}
	if err := r.catchUp(ctx); err != nil {
		return page, err
	}
	page.Entries, page.Next, err = readPage[contracts.AuditEntry](ctx, r.store, c, query.Limit, statement+oldestFirst, args...)
	return page, err
}

// settlements returns an entry for each request that a commit's events settle.
func settlements(before, after *thread.Family, events []contracts.Event) (entries []contracts.AuditEntry) {
	for i, e := range events {
		settled, ok := e.Data.(*contracts.RequestSettled)
		if !ok {
			continue
		}
		asked := openRequest(before, after, events[:i], settled.Request)
		entry := contracts.AuditEntry{
			Time: e.Time, Thread: before.Ref.Thread, Child: e.Child, Seq: e.Seq, Agent: asked.Agent, Ask: asked.Ask,
			Outcome: settled.Outcome, By: settled.By, Rule: settled.Rule, Reason: settled.Reason,
		}
		if settled.Grant != nil {
			entry.Grant = settled.Grant.ID
		}
		entries = append(entries, entry)
	}
	return entries
}

// openRequest finds a request that was open before a commit, or that its events raised.
func openRequest(before, after *thread.Family, events []contracts.Event, id string) (request contracts.Request) {
	for _, r := range before.Requests {
		if r.ID == id {
			return r.Request
		}
	}
	for _, e := range events {
		if raised, ok := e.Data.(*contracts.RequestRaised); ok && raised.ID == id {
			request.Ask = raised.Ask
			for _, t := range after.Threads { // The commit may have made the child too.
				if t.Child == e.Child {
					request.Agent = t.Setup.Agent
				}
			}
		}
	}
	return request
}

func saveAudit(ctx context.Context, tx *sql.Tx, c commit, entries []contracts.AuditEntry) error {
	for _, e := range entries {
		entry, err := contracts.MessagePack.Marshal(e)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?)`,
			c.ref.Project, c.sequence, e.Seq, e.Thread, e.Time.UnixNano(), entry); err != nil {
			return err
		}
	}
	return nil
}
