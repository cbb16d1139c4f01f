package dispatch

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// envelope is an input as its sender addressed it, whichever way it came.
type envelope struct {
	// subject is the one that would store it in the inbox: belay.<source>.<project>.<thread>.<last>.
	subject string
	source  wire.Source
	ref     contracts.Ref
	// last is a command's verb, a report's node, a verdict's request or a tick's reason.
	last string
	// misaddressed says why the subject names no family, if it does not.
	misaddressed *contracts.Refusal

	body        []byte
	replyTo     string
	traceparent string
	stored      bool
	// since is when it was stored, or else when it reached this replica.
	since time.Time
	// damaged is the item that a complaint is about.
	damaged string
	// id stands in for a command's own, and is the same for every copy. A local tick has none.
	id string
	// again is set if an earlier attempt may have committed it.
	again bool
	// ahead returns the last input that was stored when a command or a tick arrived.
	ahead func() (position, error)
	// passed is set for a command that a peer has passed on, perhaps more than once.
	passed bool
}

// headerID carries an input's id when a replica passes a command on.
const headerID = "Belay-Id"

func newEnvelope(subject string, header nats.Header, body []byte) envelope {
	e := envelope{
		subject: subject, body: body, since: time.Now(),
		traceparent: contracts.Traceparent(bus.Header(header, contracts.HeaderTraceparent)),
	}
	tokens := strings.Split(subject, ".")
	if len(tokens) >= 4 {
		e.ref = contracts.Ref{Project: tokens[2], Thread: tokens[3]}
	}
	if len(tokens) != 5 {
		e.misaddressed = contracts.Refuse(contracts.CodeInvalid,
			"the subject is not belay.%s.<project>.<thread>.<verb>: names cannot contain dots", tokens[1])
		return e
	}
	e.source, e.last, e.misaddressed = wire.Source(tokens[1]), tokens[4], e.ref.Check()
	return e
}

func storedEnvelope(msg *bus.Stored) envelope {
	e := newEnvelope(bus.SentAs(msg.Subject), msg.Header, msg.Data)
	e.stored, e.since = true, msg.Time
	e.replyTo = bus.Header(msg.Header, contracts.HeaderReplyTo)
	e.damaged = bus.Header(msg.Header, wire.HeaderDamaged)
	// The time keeps ids apart when an inbox is made anew and counts from 1.
	e.id = fmt.Sprintf("in%d-%s", msg.Sequence, strconv.FormatInt(msg.Time.UnixMilli(), 36))
	return e
}

// directEnvelope is for a request to every replica. It has no id until it is opened.
func directEnvelope(msg *nats.Msg) envelope {
	return newEnvelope("belay"+strings.TrimPrefix(msg.Subject, wire.DirectPrefix), msg.Header, msg.Data)
}

// open is left to the replica that has the family, as it hashes the body.
func (e *envelope) open(msg *nats.Msg) {
	if e.source == wire.FromClient {
		e.id = cmp.Or(bus.Header(msg.Header, headerID), newID())
		e.replyTo, e.passed = bus.Header(msg.Header, contracts.HeaderReplyTo), true
		return
	}
	e.id = fmt.Sprintf("%s %.12x", e.subject, sha256.Sum256(msg.Data))
	e.replyTo = msg.Reply
}

// newID is for a command that is not stored.
func newID() string { return "api-" + strings.ToLower(rand.Text()[:16]) }

func tickEnvelope(ref contracts.Ref, why string) envelope {
	return newEnvelope(wire.InboxSubject(wire.FromSweep, ref, why), nil, nil)
}

// distrusts reports whether the store may have changed behind this replica's back.
func (e envelope) distrusts() bool {
	return e.again || e.source == wire.FromSweep && e.last == wire.Reissue
}

// isRequest reports whether it is a command that no stream has, and whose sender waits.
func (e envelope) isRequest() bool { return !e.stored && e.source == wire.FromClient }

// awaitsReply reports whether it came as a request that may be answered.
func (e envelope) awaitsReply() bool {
	return !e.stored && contracts.MayReply(e.ref.Project, e.replyTo)
}

// decode returns the envelope's input, or why it has none. An unreadable command
// whose id is legible has both, so that the id keeps its receipt.
func (e envelope) decode() (thread.Input, *contracts.Refusal) {
	if e.misaddressed != nil {
		return nil, e.misaddressed
	}
	if e.damaged != "" && e.source != wire.FromClient {
		return nil, contracts.Refuse(contracts.CodeInvalid,
			"the item %.200q was damaged, and is made again from the journal", e.damaged)
	}
	switch e.source {
	case wire.FromClient:
		return e.command(contracts.Verb(e.last))
	case wire.FromNode:
		report := thread.Report{Node: e.last}
		if no := e.unpack(&report.Report); no != nil {
			return nil, no
		}
		return report, nil
	case wire.FromApproval:
		var verdict thread.Verdict
		if no := e.unpack(&verdict); no != nil {
			return nil, no
		}
		if verdict.Request != e.last {
			return nil, contracts.Refuse(contracts.CodeInvalid, "the verdict is not about the request that its subject names")
		}
		return verdict, nil
	default:
		if redaction, done := strings.CutPrefix(e.last, wire.Redacted); done {
			return thread.Redacted{Redaction: redaction}, nil
		}
		return thread.Tick{}, nil
	}
}

func (e envelope) command(verb contracts.Verb) (thread.Input, *contracts.Refusal) {
	body, no := contracts.ParseCommand(verb, e.body)
	if no != nil {
		if id := contracts.PeekID(e.body); id != "" {
			return thread.Command{ID: id, Verb: verb, Objection: no, Traceparent: e.traceparent}, no
		}
		return nil, no
	}
	unnamed := body.Head().ID == ""
	if unnamed {
		body.Head().ID = e.id
	}
	newID := unnamed && e.isRequest() && !e.passed && !e.again
	return thread.Command{ID: body.Head().ID, NewID: newID, Verb: verb, Body: body, Traceparent: e.traceparent}, nil
}

func (e envelope) unpack(v any) *contracts.Refusal {
	if err := contracts.Unmarshal(e.body, v); err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "the body cannot be decoded: %v", err)
	}
	return nil
}
