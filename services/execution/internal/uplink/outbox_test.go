package uplink

import (
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

func text(s string) wire.Item { return wire.Item{Text: &contracts.AgentText{Text: s}} }

func TestTextIsJoinedOnlyWithItsOwnKind(t *testing.T) {
	o := NewOutbox()
	thought := wire.Item{Thought: &contracts.AgentThought{Text: "hm"}}
	for _, item := range []wire.Item{text("a"), text("b"), thought, text("c"), {Withdrawn: 1}, text("d")} {
		o.Put(item)
	}
	items, _, _ := o.take()
	require.Equal(t, []wire.Item{text("ab"), thought, text("c"), {Withdrawn: 1}, text("d")}, items)
	require.Zero(t, o.bytes)
	require.Empty(t, o.due, "an empty report would follow")
}

func TestTextIsNotJoinedAcrossTheStartOfAMessage(t *testing.T) {
	o, long := NewOutbox(), strings.Repeat("x", contracts.MaxInline)
	begins := func(s string) wire.Item { return wire.Item{Text: &contracts.AgentText{Text: s, Begins: true}} }
	takenBack := wire.Item{Text: &contracts.AgentText{Replaces: true}}
	for _, item := range []wire.Item{text("a"), begins("b"), text("c"), takenBack, begins(long + "y")} {
		o.Put(item)
	}
	items, _, _ := o.take()
	require.Equal(t, []wire.Item{text("a"), begins("bc"), takenBack, begins(long), text("y")}, items)
	require.Zero(t, o.bytes)
}

func TestEveryItemCountsWithItsContent(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	for _, item := range []wire.Item{
		{Offered: &contracts.AgentOffered{Offer: contracts.Offer{Commands: []contracts.AgentCommand{{Description: long}}}}},
		{Background: &contracts.AgentBackground{Commands: []string{long}}},
		{Asked: &contracts.RequestRaised{Ask: contracts.Ask{Action: contracts.Action{Plan: long}}}},
		{ToolStarted: &contracts.ToolStarted{ToolCall: contracts.ToolCall{Action: contracts.Action{Input: contracts.Value(long)}}}},
		{Released: &wire.Released{Stderr: long}},
	} {
		require.InDelta(t, len(long), sizeOf(item), 2*itemBytes)
	}
}

func TestALongTextLeavesWholeInBoundedReports(t *testing.T) {
	o, long := NewOutbox(), strings.Repeat("€", 1<<20)
	o.Put(text(long))
	flushed := o.Flush(wire.Item{Finished: &wire.Finished{}})

	var got strings.Builder
	for {
		items, _, flushes := o.take()
		report, err := contracts.MessagePack.Marshal(items)
		require.NoError(t, err)
		require.Less(t, len(report), reportBytes+2*contracts.MaxInline)
		for _, item := range items {
			if item.Text != nil {
				require.True(t, utf8.ValidString(item.Text.Text))
				got.WriteString(item.Text.Text)
			}
		}
		if len(flushes) > 0 {
			require.Equal(t, flushed, (<-chan struct{})(flushes[0]))
			require.NotNil(t, items[len(items)-1].Finished)
			break
		}
	}
	require.Equal(t, long, got.String())
}

func TestAFullOutboxHoldsTheReaderUntilThereIsRoomOrTheTreeIsDead(t *testing.T) {
	for name, relieve := range map[string]func(*Outbox){"room": func(o *Outbox) { o.take() }, "dead": func(o *Outbox) { o.SetBounded(false) }} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o, reading := NewOutbox(), false
				o.Put(text(strings.Repeat("x", outboxBytes)))
				go func() {
					o.Ready()
					reading = true
				}()
				synctest.Wait()
				require.False(t, reading)

				relieve(o)
				synctest.Wait()
				require.True(t, reading)
			})
		})
	}
}
