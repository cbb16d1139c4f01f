package thread_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// wandered has had a run on each of 20 nodes. Those of the first two were of an earlier release.
func wandered() *thread.Family {
	events := []contracts.Event{{Data: &contracts.ThreadCreated{Setup: contracts.Setup{Agent: "claude"}}}}
	for i := range uint64(20) {
		run, node, message := fmt.Sprint("r", i+1), fmt.Sprint("n", i), contracts.Message{ID: fmt.Sprint("m", i)}
		events = append(events,
			contracts.Event{Data: &contracts.MessageQueued{Message: message}},
			contracts.Event{Run: run, Data: &contracts.RunDispatched{Message: message.ID}},
			contracts.Event{Run: run, Data: &contracts.RunStarted{Message: message.ID, Node: node, Epoch: i + 1}},
			contracts.Event{Data: &contracts.EnvironmentReady{Epoch: i + 1, Session: fmt.Sprint("s", i), Commits: i >= 2}},
			contracts.Event{Run: run, Data: &contracts.MessageDelivered{Message: message}},
			contracts.Event{Run: run, Data: &contracts.RunEnded{Outcome: contracts.RunCompleted}},
			contracts.Event{Data: &contracts.EnvironmentReleased{Epoch: i + 1}},
			contracts.Event{Data: &contracts.ThreadMoved{LeftNode: node}},
		)
	}
	for i := range events {
		events[i].Seq = uint64(i) + 1
	}
	return thread.New(contracts.Ref{Project: "p", Thread: "t"}).Apply(thread.Change{Events: events})
}

func TestADeleteReachesEveryNodeAndNamesTheSessionsThatNoneHasListed(t *testing.T) {
	f := wandered()
	deleted := f.Apply(f.Decide(thread.Command{ID: "d", Verb: contracts.VerbDelete, Body: new(contracts.Delete)}, thread.World{Now: time.Time{}}).Change)
	work := deleted.Effects().Work
	require.Len(t, work, 20)
	for _, item := range work {
		require.True(t, item.Discard.Deleted)
		require.Equal(t, wire.Forget{Sessions: "s0 s1"}, item.Forget)
	}
}

func TestRedactionsAddUpForANodeThatIsAway(t *testing.T) {
	f := wandered()
	redact := func(id string, objects ...string) (forgets []wire.Forget) {
		f = f.Apply(thread.Change{Events: []contracts.Event{
			{Seq: f.Seq + 1, Data: &contracts.ThreadRedacted{Redaction: contracts.Redaction{ID: id, Objects: objects}}},
		}})
		for _, item := range f.Effects().Work {
			if item.Forget != (wire.Forget{}) {
				require.Equal(t, wire.NodeWork(item.Node)+".p.t."+id, item.Subject())
				forgets = append(forgets, item.Forget)
			}
		}
		require.Len(t, forgets, 20)
		return forgets
	}
	redact("x1", "t/"+strings.Repeat("a", 64))
	want := wire.Forget{Redaction: "x2", Through: 20, Sessions: "s0 s1", Attachments: "aaaaaaaaaaaa bbbbbbbbbbbb"}
	require.Equal(t, want, redact("x2", "t/"+strings.Repeat("b", 64))[0])
	require.Equal(t, wire.AllAttachments, redact("x3", "t/plan.txt")[0].Attachments)
	require.Equal(t, wire.AllAttachments, redact("x4")[0].Attachments)
}
