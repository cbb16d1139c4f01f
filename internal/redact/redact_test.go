package redact

import (
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

const secret = "hunter2"

// fill puts the secret in every string under v.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(secret)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fill(v.Field(i))
			}
		}
	default:
	}
}

// holding names the fields under v that have the secret. A type of its own is a fixed word.
func holding(v reflect.Value, name string) (names []string) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.String:
		if v.String() == secret && (v.Type() == reflect.TypeFor[string]() || v.Type() == reflect.TypeFor[contracts.Value]()) {
			return []string{name}
		}
	case reflect.Slice:
		for i := range v.Len() {
			names = append(names, holding(v.Index(i), name)...)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			names = append(names, holding(v.Field(i), v.Type().Name()+"."+v.Type().Field(i).Name)...)
		}
	default:
	}
	return names
}

// A new field fails this test until someone has decided whether it can hold anyone's words.
func TestBlankLeavesOnlyIDsSettingsAndBelaysOwnWords(t *testing.T) {
	var left []string
	for kind := range contracts.PayloadTypes() {
		var e contracts.Event
		require.NoError(t, e.UnmarshalJSON(fmt.Appendf(nil, `{"seq": 1, "type": %q}`, kind)))
		fill(reflect.ValueOf(e.Data).Elem())
		Blank([]contracts.Event{e}, contracts.Redaction{Events: []contracts.EventRange{{First: 1, Last: 1}}, Objects: []string{secret}})
		left = append(left, holding(reflect.ValueOf(e.Data), "")...)
	}
	slices.Sort(left)
	assert.Equal(t, strings.Fields(kept), slices.Compact(left))
}

const kept = `
Action.Tool AgentCommand.Description AgentCommand.Name AgentUsage.Currency Ask.Call Ask.Fingerprint Ask.ID Ask.ToolKind
Changes.From Changes.Node Changes.Unsaved Checkpoint.Base Checkpoint.Began Checkpoint.Commit CheckpointFailed.Error
CheckpointTaken.Omitted ChildCreated.Cohort ChildCreated.Key ChildCreated.Parent ChildResumed.Cohort Choice.Agent Choice.Effort
Choice.Model CommandRefused.ID DeletionRequested.Command EnvironmentReady.Restored EnvironmentReady.Session EnvironmentReady.Workspace ForkPoint.Run
ForkPoint.Thread ForkPoint.Unsaved Grant.Agent Grant.By Grant.Fingerprint Grant.ID Grant.Request
Grant.RevokedBy Grant.ToolKind Message.Continues Message.ID Message.Results Message.Traceparent MessageMoved.Before Offer.Barred
Offer.Effort Offer.Efforts Offer.Mode Offer.Model Offer.Models Offer.Modes Patch.File PlanEntry.Status QueueHeld.Reason
Receipt.Detail Receipt.ID Receipt.Message Receipt.Run
Redaction.Grants Redaction.ID Redaction.Objects Ref.Project Ref.Thread RequestDropped.Reason RequestDropped.Request
RequestPending.Rule RequestRepeated.Call RequestRepeated.Request RequestSettled.By RequestSettled.Request RequestSettled.Rule
ResultDiscarded.Reason RewindFailed.Error RewindFailed.Rewind RewindPoint.Rewind RewindPoint.To RewindPoint.Undoes
RewindPoint.Unsaved RunContinued.Requests RunDispatched.Message RunEnded.StopReason RunStarted.Incarnation RunStarted.Message
RunStarted.Node Sandbox.Unwalled SaveEnded.Unsaved SaveRequested.Node
SavedSession.Agent SavedSession.Copy SavedSession.Effort SavedSession.Model SavedSession.Session ScheduleFired.Message ScheduleFired.Schedule ScheduleFired.Skipped
ScheduleRemoved.Schedule Scheduled.ID SessionChanged.Session SessionSaved.Copy SessionSaved.Session Settings.Agent Settings.Effort Settings.Model Setup.Agent
Setup.Effort Setup.Model Setup.Pool SetupOutput.Command StopRequested.Children StopRequested.Named StopRequested.Reason
StopRequested.Spared StopRequested.Stop StopSettled.Detail StopSettled.Stop Task.Status Task.Task TaskAwaited.Children
ThreadArchived.Reason ThreadConfigured.Reason ThreadDeleted.Nodes ThreadDeleted.Reason ThreadDeleted.Sessions ThreadMoved.LeftNode ThreadMoved.Lost
ThreadMoved.Reason ThreadQuarantined.Detail ThreadQuarantined.Node ThreadRecovered.LeftNode ThreadRecovered.Lost Timing.At
Timing.Cron Timing.Zone Tool.Description Tool.InputSchema Tool.Name Tool.OutputSchema ToolCall.Call ToolCall.Kind ToolEnded.Call
WorkDiscarded.Unsaved Workspace.Dir Workspace.Ref Workspace.Repo WorkspaceLost.Lost WorkspaceLost.Node WorkspacePrepared.Inexact`

func journal(data ...contracts.Payload) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		for i, p := range data {
			if !yield(contracts.Event{Seq: uint64(i + 1), Run: "r1", Type: contracts.TypeOf(p), Data: p}, nil) {
				return
			}
		}
	}
}

func conversation() iter.Seq2[contracts.Event, error] {
	first := contracts.Message{ID: "m1", Text: "log in  with hunter2", Attachments: []contracts.Attachment{{Object: "t/file", Name: "notes"}}}
	call := contracts.ToolCall{Call: "c", Action: contracts.Action{Title: "login", Input: `{"password":"a\"b<c"}`}}
	return journal(
		&contracts.ThreadCreated{Setup: contracts.Setup{Title: "log in with hun…"}}, // 1
		&contracts.MessageQueued{Message: first},
		&contracts.RunDispatched{},
		&contracts.MessageDelivered{Message: first},
		&contracts.AgentText{Text: "I use hu"}, // 5
		&contracts.AgentThought{Text: "hm"},
		&contracts.AgentText{Text: "nt"},
		&contracts.AgentText{Text: "er2."},
		&contracts.ToolStarted{ToolCall: call},
		&contracts.RequestRaised{Ask: contracts.Ask{ID: "q1", Call: "c", Action: call.Action}}, // 10
		&contracts.RequestSettled{Request: "q1", Grant: &contracts.Grant{ID: "g1", Title: "login"}},
		&contracts.ToolEnded{Call: "c", Output: "long", Whole: &contracts.Blob{Object: "t/output"}},
		&contracts.AgentText{Text: "Done."},
		&contracts.ThreadTitled{Title: "Logging in"},
		&contracts.RunEnded{}, // 15
	)
}

func TestANameCoversTheWholeOfOneThing(t *testing.T) {
	for name, c := range map[string]struct {
		contracts.Redact
		want string
	}{
		"a message, with its titles":  {contracts.Redact{Message: "m1"}, "[{1 1} {2 4} {14 14}] [t/file] []"},
		"a message by an event":       {contracts.Redact{Events: []uint64{4, 2}}, "[{1 1} {2 4} {14 14}] [t/file] []"},
		"a reply, up to the call":     {contracts.Redact{Events: []uint64{7}}, "[{5 5} {7 8}] [] []"},
		"a call, without its output":  {contracts.Redact{Events: []uint64{10}}, "[{9 11}] [] [g1]"},
		"an output, without its call": {contracts.Redact{Events: []uint64{12}}, "[{12 12}] [t/output] []"},
		"an event without a text":     {contracts.Redact{Events: []uint64{3}}, "invalid"},
		"an event that is to come":    {contracts.Redact{Events: []uint64{16}}, "not_found"},
		"an unknown message":          {contracts.Redact{Message: "m2", Events: []uint64{7}}, "not_found"},
	} {
		s, err := Select(conversation(), &c.Redact)
		got := fmt.Sprint(s.Events, s.Objects, s.Grants)
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), ":")
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestATitleThatAPersonGaveIsNoPartOfTheFirstMessage(t *testing.T) {
	events := journal(&contracts.ThreadCreated{Setup: contracts.Setup{Title: "Mine"}}, &contracts.MessageQueued{Message: contracts.Message{ID: "m1", Text: secret}})
	s, err := Select(events, &contracts.Redact{Message: "m1"})
	require.NoError(t, err)
	assert.Equal(t, []contracts.EventRange{{First: 2, Last: 2}}, s.Events)
}

func TestAnObjectStaysWhileAnotherMessageHasIt(t *testing.T) {
	with := func(id string) *contracts.MessageQueued {
		return &contracts.MessageQueued{Message: contracts.Message{ID: id, Attachments: []contracts.Attachment{{Object: "t/picture"}}}}
	}
	for want, named := range [][]uint64{{1}, {1, 2}} {
		s, err := Select(journal(with("m1"), with("m2")), &contracts.Redact{Events: named})
		require.NoError(t, err)
		assert.Len(t, s.Objects, want)
	}
}

func TestAForkLosesItsEarlierConversationOnlyIfThatIsNamed(t *testing.T) {
	for seq, want := range map[uint64]string{1: "", 2: "t/transcript"} {
		created := &contracts.ThreadCreated{Setup: contracts.Setup{Title: "go on"}, Fork: &contracts.ForkPoint{Transcript: "t/transcript"}}
		events := journal(created, &contracts.MessageQueued{Message: contracts.Message{ID: "m1", Text: "go on"}})
		found, err := Find(events, secret, func(string) ([]byte, error) { return []byte(secret), nil })
		require.NoError(t, err)
		require.EqualValues(t, 1, found[0].Seq)

		s, err := Select(events, &contracts.Redact{Events: []uint64{seq}})
		require.NoError(t, err)
		Blank(found, s.Redaction)
		assert.Equal(t, []string{contracts.Erased, want}, []string{created.Title, created.Fork.Transcript})
	}
}

func TestFindSeesAcrossPiecesAndIntoObjectsAndInputs(t *testing.T) {
	read := func(object string) ([]byte, error) {
		return []byte(map[string]string{"t/output": "long, and then hunter2"}[object]), nil
	}
	for text, want := range map[string][]uint64{secret: {2, 8, 12}, `a"b<c`: {9}, "2.Done": nil} {
		found, err := Find(conversation(), text, read)
		require.NoError(t, err)
		var seqs []uint64
		for _, e := range found {
			seqs = append(seqs, e.Seq)
		}
		assert.Equal(t, want, seqs, text)
	}
}
