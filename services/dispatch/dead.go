package dispatch

import (
	"context"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// bury keeps a letter among the dead letters, with the reason, if there is room.
func (d *dispatcher) bury(ctx context.Context, l letter, reason string) error {
	if d.store.Usage().Past(bus.WorkMark) {
		return nil
	}
	subject := "belay.dead.unaddressed"
	if l.ref.Check() == nil {
		subject = deadSubject(l.ref)
	}
	header := nats.Header{contracts.HeaderSubject: {headerText(l.subject)}, contracts.HeaderReason: {headerText(reason)}}
	// Only a body that is too large anyway needs cutting to make room for these.
	body := l.body[:min(len(l.body), contracts.MaxBody+1)]
	_, err := d.bus.Publish(ctx, &nats.Msg{Subject: subject, Header: header, Data: body}, jetstream.WithMsgID(l.id))
	if bus.IsStoreFull(err) {
		return nil
	}
	return err
}

// deleted reports whether a family is known to be. Nothing would erase a later dead letter of it.
func (d *dispatcher) deleted(ctx context.Context, ref contracts.Ref) (bool, error) {
	if no := ref.Check(); no != nil {
		return false, nil //nolint:nilerr // It names no thread.
	}
	state, err := d.journal.Load(ctx, ref)
	if bus.IsOutage(err) {
		return false, err
	}
	return err == nil && state.Family.Deleted, nil
}

func deadSubject(ref contracts.Ref) string { return "belay.dead." + ref.String() }

// headerText spells out what would end a header or drive a terminal.
func headerText(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
