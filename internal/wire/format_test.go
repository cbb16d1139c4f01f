package wire_test

import (
	"testing"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/wire"
)

func TestEveryBodyOfAnEarlierReleaseIsRead(t *testing.T) {
	kinds := fixture.Kinds{
		"forward reply":   new(wire.ForwardReply),
		"forward request": new(wire.ForwardRequest),
		"mark":            new(wire.Mark),
		"orders":          new(wire.Orders),
		"part reply":      new(wire.PartReply),
		"part request":    new(wire.PartRequest),
		"report":          new(wire.Report),
		"screening":       new(wire.Screening),
		"verdict":         new(wire.Verdict),
		"work":            new(wire.Work),
	}
	fixture.Bodies(t, "testdata/bodies.txt", kinds, contracts.MessagePack)
	kinds.CoverPackage(t)
}

func TestSubjectsAndKeysKeepTheirSpelling(t *testing.T) {
	ref := contracts.Ref{Project: "p", Thread: "t"}
	root := wire.Seat{Ref: ref}
	names := fixture.Constants(t)
	names["inbox"] = wire.InboxSubject(wire.FromNode, ref, "n")
	names["orders"] = wire.OrdersSubject("n")
	names["a root's key"] = root.Key()
	names["a child's key"] = wire.Seat{Ref: ref, Child: "c1"}.Key()
	names["a run for a pool"] = wire.Work{Seat: root, Run: "r1", Pool: "builders"}.Subject()
	names["a run for a node"] = wire.Work{Seat: root, Run: "r1", Node: "n"}.Subject()
	names["a teardown"] = wire.Work{Seat: root, Epoch: 2, Node: "n"}.Subject()
	names["a root's discard"] = wire.Work{Seat: root, Node: "n", Discard: wire.Discard{Before: 2}}.Subject()
	names["a child's discard"] = wire.Work{Seat: wire.Seat{Ref: ref, Child: "c1"}, Node: "n", Discard: wire.Discard{Before: 2}}.Subject()
	names["a deleted family's discard"] = wire.Work{Seat: root, Node: "n", Discard: wire.Discard{Before: 2, Deleted: true}}.Subject()
	names["an erasure"] = wire.ErasureSubject(ref)
	names["parts"] = wire.PartSubject("n")
	names["a screening"] = wire.Screening{Project: "p", Request: contracts.Request{Thread: "t", Ask: contracts.Ask{ID: "q1"}}}.Subject()
	names["a thread's grant"] = wire.GrantKey(contracts.ScopeThread, ref, "agent", "f00d")
	names["a project's grant"] = wire.GrantKey(contracts.ScopeProject, ref, "agent", "f00d")
	fixture.Facts(t, "testdata/names.txt", names)
}
