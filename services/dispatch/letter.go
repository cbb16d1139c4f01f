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

// letter is an input as its sender addressed it, whichever way it came.
type letter struct {
	// subject is the one that would store it in the inbox.
	subject     string
	ref         contracts.Ref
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

// headerID carries a letter's id when a replica passes a command on.
const headerID = "Belay-Id"

func newLetter(subject string, header nats.Header, body []byte) letter {
	l := letter{
		subject: subject, body: body, since: time.Now(),
		traceparent: contracts.Traceparent(bus.Header(header, contracts.HeaderTraceparent)),
	}
	if tokens := strings.Split(subject, "."); len(tokens) >= 4 {
		l.ref = contracts.Ref{Project: tokens[2], Thread: tokens[3]}
	}
	return l
}

func storedLetter(msg *bus.Stored) letter {
	l := newLetter(bus.SentAs(msg.Subject), msg.Header, msg.Data)
	l.stored, l.since = true, msg.Time
	l.replyTo = bus.Header(msg.Header, contracts.HeaderReplyTo)
	l.damaged = bus.Header(msg.Header, wire.HeaderDamaged)
	// The time keeps ids apart when an inbox is made anew and counts from 1.
	l.id = fmt.Sprintf("in%d-%s", msg.Sequence, strconv.FormatInt(msg.Time.UnixMilli(), 36))
	return l
}

func directLetter(subject string, msg *nats.Msg) letter {
	l := newLetter(subject, msg.Header, msg.Data)
	if source, _ := l.sender(); source == wire.FromClient {
		l.id = cmp.Or(bus.Header(msg.Header, headerID), newID())
		l.replyTo, l.passed = bus.Header(msg.Header, contracts.HeaderReplyTo), true
	} else {
		l.id = fmt.Sprintf("%s %.12x", subject, sha256.Sum256(msg.Data))
		l.replyTo = msg.Reply
	}
	return l
}

// newID is for a command that is not stored.
func newID() string { return "api-" + strings.ToLower(rand.Text()[:16]) }

func tickLetter(ref contracts.Ref, why string) letter {
	return newLetter(wire.InboxSubject(wire.FromSweep, ref, why), nil, nil)
}

// distrusts reports whether the store may have changed behind this replica's back.
func (l letter) distrusts() bool {
	source, last := l.sender()
	return l.again || source == wire.FromSweep && last == wire.Reissue
}

// isRequest reports whether it is a command that no stream has, and whose sender waits.
func (l letter) isRequest() bool {
	source, _ := l.sender()
	return !l.stored && source == wire.FromClient
}

// awaitsReply reports whether it came as a request that may be answered.
func (l letter) awaitsReply() bool { return !l.stored && contracts.MayReply(l.ref.Project, l.replyTo) }

// misaddressed returns why the subject names no family, if it does not.
func (l letter) misaddressed() *contracts.Refusal {
	if tokens := strings.Split(l.subject, "."); len(tokens) != 5 {
		return contracts.Refuse(contracts.CodeInvalid,
			"the subject is not belay.%s.<project>.<thread>.<verb>: names cannot contain dots", tokens[1])
	}
	return l.ref.Check()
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
	if no := l.misaddressed(); no != nil {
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
	unnamed := body.Head().ID == ""
	if unnamed {
		body.Head().ID = l.id
	}
	newID := unnamed && l.isRequest() && !l.passed && !l.again
	return thread.Command{ID: body.Head().ID, NewID: newID, Verb: verb, Body: body, Traceparent: l.traceparent}, nil
}

func (l letter) unpack(v any) *contracts.Refusal {
	if err := contracts.Unmarshal(l.body, v); err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "the body cannot be decoded: %v", err)
	}
	return nil
}
