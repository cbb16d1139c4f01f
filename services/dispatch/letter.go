package dispatch

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/thread"
	"github.com/belay-run/belay/pkg/wire"
)

// letter is a message from the inbox, as its sender addressed it.
type letter struct {
	subject     string
	ref         contracts.Ref
	body        []byte
	replyTo     string
	traceparent string
	storedAt    time.Time
	// id stands in for a command's own, and is the same on every delivery.
	id string
	// again is set if an earlier attempt may have committed it, or a restore has written the journal.
	again bool
}

func letterOf(msg jetstream.Msg, subject string) letter {
	l := letter{
		subject: subject, body: msg.Data(), replyTo: bus.Header(msg.Headers(), contracts.HeaderReplyTo),
		traceparent: contracts.Traceparent(bus.Header(msg.Headers(), contracts.HeaderTraceparent)),
	}
	if tokens := strings.Split(subject, "."); len(tokens) >= 4 {
		l.ref = contracts.Ref{Project: tokens[2], Thread: tokens[3]}
	}
	if meta, err := msg.Metadata(); err == nil {
		// The time keeps ids apart when an inbox is made anew and counts from 1.
		l.id = fmt.Sprintf("in%d-%s", meta.Sequence.Stream, strconv.FormatInt(meta.Timestamp.UnixMilli(), 36))
		l.storedAt, l.again = meta.Timestamp, meta.NumDelivered > 1
	}
	l.again = l.again || subject == wire.InboxSubject(wire.FromSweep, l.ref, wire.Reissue)
	return l
}

// decode returns the letter's input, or why it has none. An unreadable command
// whose id is legible has both, so that the id keeps its receipt.
func (l letter) decode() (thread.Input, *contracts.Refusal) {
	tokens := strings.Split(l.subject, ".")
	if len(tokens) != 5 {
		return nil, contracts.Refuse(contracts.CodeInvalid,
			"the subject is not belay.%s.<project>.<thread>.<verb>: names cannot contain dots", tokens[1])
	}
	if no := l.ref.Check(); no != nil {
		return nil, no
	}
	switch last := tokens[4]; wire.Source(tokens[1]) {
	case wire.FromClient:
		return l.command(contracts.Verb(last))
	case wire.FromNode:
		report := thread.Report{Node: last}
		if no := l.unpack(&report.Report); no != nil {
			return nil, no
		}
		return report, nil
	case wire.FromApproval:
		var verdict thread.Verdict
		if no := l.unpack(&verdict); no != nil {
			return nil, no
		}
		return verdict, nil
	default:
		return thread.Tick{}, nil
	}
}

func (l letter) command(verb contracts.Verb) (thread.Input, *contracts.Refusal) {
	body, no := contracts.ParseCommand(verb, l.body)
	if no != nil {
		if id := contracts.PeekID(l.body); id != "" {
			return thread.Command{ID: id, Verb: verb, Objection: no, Traceparent: l.traceparent}, no
		}
		return nil, no
	}
	if body.Head().ID == "" {
		body.Head().ID = l.id
	}
	return thread.Command{ID: body.Head().ID, Verb: verb, Body: body, Traceparent: l.traceparent}, nil
}

func (l letter) unpack(v any) *contracts.Refusal {
	if err := contracts.Unmarshal(l.body, v); err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "the body cannot be decoded: %v", err)
	}
	return nil
}

func (d *dispatcher) reply(l letter, receipt contracts.Receipt) error {
	if !contracts.MayReply(l.ref.Project, l.replyTo) {
		return nil
	}
	body, err := contracts.EncodingOf(l.body).Marshal(receipt)
	if err != nil {
		return err
	}
	return d.bus.Conn.Publish(l.replyTo, body)
}

// reject turns a letter down without a journal.
func (d *dispatcher) reject(ctx context.Context, l letter, no *contracts.Refusal) error {
	if err := d.bury(ctx, l, no.Detail); err != nil {
		return err
	}
	id := contracts.PeekID(l.body)
	if id == "" {
		id = l.id
	}
	return d.reply(l, no.Receipt(id))
}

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
