package conversation

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
)

// last returns the part of the last of some events, all of which are ada's.
func last(f *Fold, story ...contracts.Payload) (part Part) {
	for _, data := range story {
		part = f.Add(contracts.Event{Seq: f.seq + 1, Actor: "ada", Data: data}).Part
	}
	return part
}

func TestAReturnedMessageKeepsItsSenderAndItsEdit(t *testing.T) {
	m := contracts.Message{ID: "m", Text: "Skip the docs.", Continues: "r1"}
	assert.Equal(t, Message{Message: m, Stage: Delivered, QueuedAt: 1, Sender: "ada", Reworded: true}, last(new(Fold),
		&contracts.MessageQueued{Message: m}, &contracts.MessageEdited{Message: m}, &contracts.MessageDelivered{Message: m},
		&contracts.MessageReturned{Message: m}, &contracts.RunEnded{}, &contracts.MessageDelivered{Message: m},
	))
}

func TestAResultComesWithItsCallAndAnOutcomeWithItsRequest(t *testing.T) {
	call := contracts.ToolCall{Call: "c", Action: contracts.Action{Title: "make"}}
	ask := contracts.Ask{ID: "q1", Call: "c", Action: call.Action}
	settled, ended := &contracts.RequestSettled{Request: "q1"}, &contracts.ToolEnded{Call: "c"}
	f := new(Fold)
	last(f, &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: "c"}}, &contracts.ToolUpdated{ToolCall: call})
	assert.Equal(t, Request{Ask: ask, Settled: settled}, last(f, &contracts.RequestRaised{Ask: ask}, settled))
	assert.Equal(t, Call{ToolCall: call, Result: ended}, last(f, ended))
	assert.Equal(t, Call{ToolCall: contracts.ToolCall{Call: "c"}, Result: ended}, last(new(Fold), ended))
}

func TestAFoldKeepsOnlyWhatIsOpen(t *testing.T) {
	f := new(Fold)
	for n := range uint64(1000) {
		id := fmt.Sprint(n)
		sent, removed := contracts.Message{ID: id}, contracts.Message{ID: "removed " + id}
		last(f,
			&contracts.MessageQueued{Message: removed}, &contracts.MessageRemoved{Message: removed},
			&contracts.MessageQueued{Message: sent}, &contracts.MessageDelivered{Message: sent},
			&contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: id}}, &contracts.RequestRaised{Ask: contracts.Ask{ID: id}},
			&contracts.RequestSettled{Request: id}, &contracts.ToolEnded{Call: id},
			&contracts.CheckpointTaken{Checkpoint: at(n)}, &contracts.RunEnded{},
		)
	}
	assert.Empty(t, f.threads[""].messages)
	assert.Empty(t, f.threads[""].calls)
	assert.Empty(t, f.threads[""].asks)
	assert.Len(t, f.threads[""].numbers, recentCheckpoints+1)
}

func TestACommandThatComesAfterItsCallHasBegunIsShownOnce(t *testing.T) {
	call := contracts.ToolCall{Call: "c1", Kind: "execute", Action: contracts.Action{Title: "Terminal"}}
	f := new(Fold)
	last(f, &contracts.ToolStarted{ToolCall: call})
	call.Command = "make"
	update := contracts.Event{Data: &contracts.ToolUpdated{ToolCall: call}}
	if log := f.Add(update).Notice().Log; assert.Len(t, log, 1) {
		assert.Equal(t, "execute: make", log[0].Head)
	}
	assert.Empty(t, f.Add(update).Notice().Log)
}
