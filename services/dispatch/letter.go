package dispatch

import (
	"fmt"
	"strconv"
	"strings"
	"time"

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
	// damaged is the item that a complaint is about.
	damaged string
	// id stands in for a command's own, and is the same on every delivery.
	id string
	// again is set if an earlier attempt may have committed it, or a restore has written the journal.
	again bool
}

func letterOf(msg jetstream.Msg, subject string) letter {
	l := letter{
		subject: subject, body: msg.Data(), replyTo: bus.Header(msg.Headers(), contracts.HeaderReplyTo),
		traceparent: contracts.Traceparent(bus.Header(msg.Headers(), contracts.HeaderTraceparent)),
		damaged:     bus.Header(msg.Headers(), wire.HeaderDamaged),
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

// sender returns the source and the last token of a well-formed subject.
func (l letter) sender() (source wire.Source, last string) {
	if tokens := strings.Split(l.subject, "."); len(tokens) == 5 {
		return wire.Source(tokens[1]), tokens[4]
	}
	return "", ""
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
	source, last := l.sender()
	if l.damaged != "" && source != wire.FromClient {
		return nil, contracts.Refuse(contracts.CodeInvalid, "the item %.200q was damaged, and is made again from the journal", l.damaged)
	}
	switch source {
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
		if verdict.Request != last {
			return nil, contracts.Refuse(contracts.CodeInvalid, "the verdict is not about the request that its subject names")
		}
		return verdict, nil
	default:
		if redaction, done := strings.CutPrefix(last, wire.Redacted); done {
			return thread.Redacted{Redaction: redaction}, nil
		}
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
