package simulation

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
)

// staleness is how far behind a read can be.
const staleness = 3 * time.Second

// erasures follow what a family's redactions and its delete must remove, and must leave.
type erasures struct {
	// versions has the texts that each message has had, and messages the message of an event.
	versions map[string][]string
	messages map[uint64]string
	// aims has the message that each redact command names, by its id.
	aims map[string]string
	// doomed has when each text's redaction was accepted, and gone when it ended.
	doomed, gone map[string]time.Time
	// doubtful are the texts that a fork may have or lack, as it raced their redaction.
	doubtful []string
	pending  bool

	// decisions are the seqs of the settled requests, and tokens those of the runs.
	decisions []uint64
	tokens    int64
}

func newErasures() *erasures {
	return &erasures{
		versions: map[string][]string{}, messages: map[uint64]string{}, aims: map[string]string{},
		doomed: map[string]time.Time{}, gone: map[string]time.Time{},
	}
}

// follow takes the next event, and the id of the command that caused it.
func (x *erasures) follow(e contracts.Event, command string) {
	note := func(m contracts.Message) {
		if _, doomed := x.doomed[m.Text]; strings.HasPrefix(m.Text, "#") && !doomed {
			x.versions[m.ID], x.messages[e.Seq] = append(x.versions[m.ID], m.Text), m.ID
		}
	}
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		note(data.Message)
	case *contracts.MessageEdited:
		note(data.Message)
	case *contracts.MessageDelivered:
		note(data.Message)
	case *contracts.RedactionRequested:
		for _, text := range x.versions[x.aims[command]] {
			if x.doomed[text].IsZero() {
				x.doomed[text] = time.Now()
			}
		}
		x.pending = true
	case *contracts.ThreadRedacted:
		for text := range x.doomed {
			if x.gone[text].IsZero() {
				x.gone[text] = time.Now()
			}
		}
		x.pending = false
	case *contracts.ThreadDeleted:
		x.pending = false
	case *contracts.RequestSettled:
		x.decisions = append(x.decisions, e.Seq)
	case *contracts.RunEnded:
		if data.Usage != nil {
			x.tokens += data.Usage.Tokens()
		}
	}
}

// inherit returns what a fork that was asked for at a time must have of a source's conversation.
func (x *erasures) inherit(source *erasures, conversation []string, asked time.Time) []string {
	x.doubtful = slices.Clone(source.doubtful)
	return slices.DeleteFunc(slices.Clone(conversation), func(text string) bool {
		doomed, gone := source.doomed[text], source.gone[text]
		if !doomed.IsZero() && (gone.IsZero() || asked.Before(gone.Add(staleness))) {
			x.doubtful = append(x.doubtful, text)
		}
		return !doomed.IsZero()
	})
}

// remembers is called with what an agent's session knows, as it gets a prompt.
func (w *witness) remembers(t *tree, texts []string) {
	f := w.family(t.thread)
	for _, text := range texts {
		if !f.erasures.gone[text].IsZero() && !f.lost[t.epoch] {
			w.violate("the agent of %s goes on with a session that knows %s, which was redacted", t.record, text)
		}
	}
}

// unerased returns where a family's texts can still be read though they are redacted or deleted.
// A fork's copies are its own, and a redaction leaves a workspace's files alone.
func (w *world) unerased(f *family) (left []string) {
	if !f.deleted && len(f.erasures.gone) == 0 {
		return nil
	}
	var stored []*broker.Message
	for _, stream := range []string{contracts.StreamEvents, contracts.StreamRedacted, contracts.StreamDead, objects} {
		stored = append(stored, w.broker.Disk(stream)...)
	}
	for _, stream := range w.broker.Fragile() {
		stored = append(stored, w.broker.Contents(stream)...)
	}
	// The ids of a thread's uploads start with a digest of its name.
	uploads := fmt.Sprintf(".C.%.8x", sha256.Sum256([]byte(f.ref.Thread)))
	for _, m := range stored {
		if !strings.Contains(m.Subject+".", "."+f.ref.String()+".") && !strings.Contains(m.Subject, uploads) {
			continue
		}
		for _, text := range said.FindAll(m.Data, -1) {
			// No one can know what a command is that comes later, and is damaged.
			gone := f.erasures.gone[string(text)]
			later := strings.HasPrefix(m.Subject, "belay.dead.") && m.Time.After(f.erasures.doomed[string(text)])
			redacted := !gone.IsZero() && !bytes.HasPrefix(m.Data, []byte("# belay checkpoint")) && !later
			if f.deleted || redacted {
				left = append(left, fmt.Sprintf("%s in message %d, on %s", text, m.Seq, m.Subject))
			}
		}
	}
	return left
}

// unaccounted says what the commits after a tombstone lack of the audit and the spend.
func (w *world) unaccounted(f *family) []string {
	if !f.deleted {
		return nil
	}
	var decisions []uint64
	var tokens int64
	for _, m := range w.broker.Contents(contracts.StreamEvents) {
		var commit struct {
			Remains struct {
				Decisions []contracts.AuditEntry `json:"decisions"`
				Runs      []struct {
					Usage contracts.Usage `json:"usage"`
				} `json:"runs"`
			} `json:"remains"`
		}
		if m.Subject != contracts.EventsSubject(f.ref) || contracts.Unmarshal(m.Data, &commit) != nil {
			continue
		}
		for _, decision := range commit.Remains.Decisions {
			decisions = append(decisions, decision.Seq)
		}
		for _, run := range commit.Remains.Runs {
			tokens += run.Usage.Tokens()
		}
	}
	if x := f.erasures; !slices.Equal(decisions, x.decisions) || tokens != x.tokens {
		return []string{fmt.Sprintf("remains with the decisions %v and %d tokens, not %v and %d", decisions, tokens, x.decisions, x.tokens)}
	}
	return nil
}
