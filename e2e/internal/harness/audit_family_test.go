package harness

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

var wakeUp = contracts.Message{ID: "w1", Results: []string{"c1"}}

var familyWords = map[string]contracts.Payload{
	"native":  &contracts.ChildCreated{Kind: contracts.ChildNative, Epoch: 1},
	"task":    &contracts.ChildCreated{Kind: contracts.ChildDelegated},
	"resume":  &contracts.ChildResumed{},
	"done":    &contracts.ChildEnded{},
	"fetch":   &contracts.ResultFetched{},
	"discard": &contracts.ResultDiscarded{},
	"ready":   &contracts.MessageQueued{Message: wakeUp},
	"wake":    &contracts.MessageDelivered{Message: wakeUp},
	"unread":  &contracts.MessageReturned{Message: wakeUp},
	"write":   &contracts.MessageQueued{Message: contracts.Message{ID: "m2", Origin: contracts.OriginUser}},
	"reply":   &contracts.RunDispatched{Message: "m2"},
	"start1":  &contracts.RunStarted{Epoch: 1},
	"start2":  &contracts.RunStarted{Epoch: 2},
	"free1":   &contracts.EnvironmentReleased{Epoch: 1},
	"free2":   &contracts.EnvironmentReleased{Epoch: 2},
	"spare":   &contracts.StopRequested{Stop: "s1", Spared: []string{"c1"}},
	"fail":    &contracts.StopSettled{Stop: "s1", Outcome: contracts.StopFailed},
}

// familyJournal gives a bare word to the root's r1, c:word to the child c1 outside
// any run, and r:word to that child's r2.
func familyJournal(story string) (events []contracts.Event) {
	for i, word := range strings.Fields("dispatch start1 " + story) {
		e := contracts.Event{Seq: uint64(i) + 1, Run: "r1"}
		if who, what, ok := strings.Cut(word, ":"); ok {
			e.Child, e.Run, word = "c1", map[string]string{"r": "r2"}[who], what
		}
		if e.Data = words[word]; e.Data == nil {
			e.Data = familyWords[word]
		}
		e.Type = contracts.TypeOf(e.Data)
		events = append(events, e)
	}
	return events
}

func TestTheAuditPassesSoundFamilies(t *testing.T) {
	for _, story := range []string{
		"c:native call c:call result end c:ask c:answer c:result c:done c:resume c:text c:done free1",
		"c:task r:dispatch r:start2 r:end c:done c:fetch c:resume c:done c:discard end",
		"c:task c:done ready wake unread wake end",
		"c:task r:dispatch r:start2 r:ask r:park end r:pause",
		"c:task c:write r:reply r:start2 spare c:done end free1 settle r:end",
		"c:task r:dispatch r:start2 stop end r:end free1 free2 settle",
		"stop end fail",
	} {
		require.Empty(t, audit(familyJournal(story)), story)
	}
}

func TestTheAuditFindsEachBrokenGuaranteeOfAFamily(t *testing.T) {
	for _, c := range []struct{ story, fault string }{
		{"c:native end", "child c1 is still open"},
		{"c:native end free1", "leaves child c1 open"},
		{"c:native c:done c:text", "child c1 is not under way"},
		{"c:task c:text", "child c1 is not under way"},
		{"c:native c:done c:done", `child c1 in the state "closed"`},
		{"c:native c:call c:done", "leaves call c1 of child c1 open"},
		{"c:native c:ask c:done", "leaves request q1 open"},
		{"c:task r:dispatch c:done", "leaves run c1r2 open"},
		{"c:task r:dispatch r:start2 r:ask r:park r:pause c:done", "leaves request q1 open"},
		{"c:task r:dispatch r:start2 park r:pause", "a pause without a teardown"},
		{"dispatch", "before the end of run r1"},
		{"start2", "before the release of environment 1"},
		{"c:task c:fetch", `result c1 in the state ""`},
		{"c:task c:done c:fetch ready wake", `result c1 in the state "closed"`},
		{"c:task c:done ready wake c:discard", `result c1 in the state "closed"`},
		{"c:task c:done c:resume c:done", `result c1 in the state "waiting"`},
		{"c:task c:done ready r:wake", "another's task"},
		{"c:task r:dispatch r:start2 stop end r:end free1 settle", "before the release of environment 2"},
	} {
		require.Contains(t, strings.Join(audit(familyJournal(c.story)), "\n"), c.fault, c.story)
	}
}
