package projection

import (
	"context"

	"github.com/belay-run/belay/contracts"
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

func saveAudit(ctx context.Context, w *writer, c commit, entries []contracts.AuditEntry) error {
	for _, e := range entries {
		entry, err := contracts.MessagePack.Marshal(e)
		if err != nil {
			return err
		}
		if err := w.exec(ctx, `INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?)`,
			c.ref.Project, c.sequence, e.Seq, e.Thread, e.Time.UnixNano(), entry); err != nil {
			return err
		}
	}
	return nil
}
