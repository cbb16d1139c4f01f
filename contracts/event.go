package contracts

import (
	"encoding/json"
	"reflect"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

// FormatVersion is the version of the commits that this release writes. It reads
// every earlier one too. Saves, discards, rewinds and changes of Settings came with 2.
const FormatVersion = 2

// FormatOf returns the version of a stored commit, whatever the order and the shape
// of its other fields, or 0 if body is no commit.
func FormatOf(body []byte) int {
	var head struct {
		Version int `json:"v"`
	}
	if Unmarshal(body, &head) != nil {
		return 0
	}
	return head.Version
}

// Commit is one message in a journal: everything that one decision caused, which may be no
// events. It is stored as MessagePack, with private fields besides these.
type Commit struct {
	// Version is the format, FormatVersion in this release. In Go, `contracts.FormatOf` reads it from any commit.
	Version int `json:"v"`
	// ID and Receipt are set if the decision was about a command.
	ID      string   `json:"id,omitempty"`
	Receipt *Receipt `json:"receipt,omitempty"`
	// Seq is the family's last event, in this commit or before it.
	Seq    uint64  `json:"seq"`
	Events []Event `json:"events"`
}

// Event is one fact about a family.
type Event struct {
	// Seq counts 1, 2, 3, … through the family, with no gaps but those that an erasure leaves.
	Seq   uint64    `json:"seq"`
	Time  time.Time `json:"time"`
	Type  EventType `json:"type"`
	Child string    `json:"child,omitempty"`
	Run   string    `json:"run,omitempty"`
	Actor string    `json:"actor,omitempty"`
	// Data has the fields that go with Type. In Go, it points to that struct, or is a `*contracts.Unknown`.
	Data Payload `json:"data"`
}

// EventType names an event, as in "run.ended".
type EventType string

// Payload is the data of an event.
type Payload interface{ payload() }

// event marks a struct as a Payload.
type event struct{}

func (*event) payload() {}

// Unknown is the data of an event from a later release.
type Unknown struct{ Value }

func (*Unknown) payload() {}

var payloads = map[EventType]Payload{
	"thread.created":       (*ThreadCreated)(nil),
	"thread.quarantined":   (*ThreadQuarantined)(nil),
	"thread.recovered":     (*ThreadRecovered)(nil),
	"thread.restored":      (*ThreadRestored)(nil),
	"thread.slept":         (*ThreadSlept)(nil),
	"thread.moved":         (*ThreadMoved)(nil),
	"thread.archived":      (*ThreadArchived)(nil),
	"thread.unarchived":    (*ThreadUnarchived)(nil),
	"thread.deleted":       (*ThreadDeleted)(nil),
	"deletion.requested":   (*DeletionRequested)(nil),
	"thread.rewound":       (*ThreadRewound)(nil),
	"thread.configured":    (*ThreadConfigured)(nil),
	"thread.titled":        (*ThreadTitled)(nil),
	"thread.redacted":      (*ThreadRedacted)(nil),
	"redaction.requested":  (*RedactionRequested)(nil),
	"rewind.requested":     (*RewindRequested)(nil),
	"rewind.failed":        (*RewindFailed)(nil),
	"save.requested":       (*SaveRequested)(nil),
	"save.ended":           (*SaveEnded)(nil),
	"work.discarded":       (*WorkDiscarded)(nil),
	"workspace.prepared":   (*WorkspacePrepared)(nil),
	"workspace.lost":       (*WorkspaceLost)(nil),
	"setup.output":         (*SetupOutput)(nil),
	"checkpoint.taken":     (*CheckpointTaken)(nil),
	"checkpoint.failed":    (*CheckpointFailed)(nil),
	"message.queued":       (*MessageQueued)(nil),
	"message.delivered":    (*MessageDelivered)(nil),
	"message.returned":     (*MessageReturned)(nil),
	"message.edited":       (*MessageEdited)(nil),
	"message.moved":        (*MessageMoved)(nil),
	"message.removed":      (*MessageRemoved)(nil),
	"queue.held":           (*QueueHeld)(nil),
	"queue.resumed":        (*QueueResumed)(nil),
	"run.dispatched":       (*RunDispatched)(nil),
	"run.started":          (*RunStarted)(nil),
	"run.continued":        (*RunContinued)(nil),
	"run.ended":            (*RunEnded)(nil),
	"environment.ready":    (*EnvironmentReady)(nil),
	"environment.closing":  (*EnvironmentClosing)(nil),
	"environment.released": (*EnvironmentReleased)(nil),
	"sandbox.blocked":      (*SandboxBlocked)(nil),
	"agent.text":           (*AgentText)(nil),
	"agent.thought":        (*AgentThought)(nil),
	"agent.plan":           (*AgentPlan)(nil),
	"agent.usage":          (*AgentUsage)(nil),
	"agent.notice":         (*AgentNotice)(nil),
	"agent.offered":        (*AgentOffered)(nil),
	"agent.background":     (*AgentBackground)(nil),
	"model.waiting":        (*ModelWaiting)(nil),
	"session.saved":        (*SessionSaved)(nil),
	"session.changed":      (*SessionChanged)(nil),
	"tool.started":         (*ToolStarted)(nil),
	"tool.updated":         (*ToolUpdated)(nil),
	"tool.ended":           (*ToolEnded)(nil),
	"request.raised":       (*RequestRaised)(nil),
	"request.pending":      (*RequestPending)(nil),
	"request.settled":      (*RequestSettled)(nil),
	"request.repeated":     (*RequestRepeated)(nil),
	"request.dropped":      (*RequestDropped)(nil),
	"stop.requested":       (*StopRequested)(nil),
	"stop.settled":         (*StopSettled)(nil),
	"child.created":        (*ChildCreated)(nil),
	"child.resumed":        (*ChildResumed)(nil),
	"child.ended":          (*ChildEnded)(nil),
	"task.awaited":         (*TaskAwaited)(nil),
	"task.answered":        (*TaskAnswered)(nil),
	"result.fetched":       (*ResultFetched)(nil),
	"result.discarded":     (*ResultDiscarded)(nil),
	"schedule.added":       (*ScheduleAdded)(nil),
	"schedule.fired":       (*ScheduleFired)(nil),
	"schedule.removed":     (*ScheduleRemoved)(nil),
	"command.refused":      (*CommandRefused)(nil),
}

var eventTypes = func() map[reflect.Type]EventType {
	types := map[reflect.Type]EventType{}
	for name, p := range payloads {
		types[reflect.TypeOf(p)] = name
	}
	return types
}()

// TypeOf returns the type of the events that carry p.
func TypeOf(p Payload) EventType { return eventTypes[reflect.TypeOf(p)] }

// envelope is an Event whose data waits for its type to be known.
type envelope[Raw ~[]byte] struct {
	Seq   uint64    `json:"seq"`
	Time  time.Time `json:"time"`
	Type  EventType `json:"type"`
	Child string    `json:"child"`
	Run   string    `json:"run"`
	Actor string    `json:"actor"`
	Data  Raw       `json:"data"`
}

func (v envelope[Raw]) open(e *Event, decode func([]byte, any) error) error {
	*e = Event{Seq: v.Seq, Time: v.Time, Type: v.Type, Child: v.Child, Run: v.Run, Actor: v.Actor, Data: new(Unknown)}
	if p, ok := payloads[v.Type]; ok {
		e.Data = reflect.New(reflect.TypeOf(p).Elem()).Interface().(Payload)
	}
	if len(v.Data) == 0 {
		return nil
	}
	return decode(v.Data, e.Data)
}

// UnmarshalJSON implements json.Unmarshaler.
func (e *Event) UnmarshalJSON(text []byte) error {
	var v envelope[json.RawMessage]
	if err := json.Unmarshal(text, &v); err != nil {
		return err
	}
	return v.open(e, json.Unmarshal)
}

// DecodeMsgpack implements msgpack.CustomDecoder.
func (e *Event) DecodeMsgpack(dec *msgpack.Decoder) error {
	var v envelope[msgpack.RawMessage]
	if err := dec.Decode(&v); err != nil {
		return err
	}
	return v.open(e, unpack)
}

// PayloadTypes returns the struct of each event's data.
func PayloadTypes() map[EventType]reflect.Type {
	types := map[EventType]reflect.Type{}
	for name, p := range payloads {
		types[name] = reflect.TypeOf(p).Elem()
	}
	return types
}
