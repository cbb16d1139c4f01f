package contracts

import (
	"cmp"
	"slices"
	"time"
)

// OutcomeQuery is the body of VerbOutcome.
type OutcomeQuery struct {
	// Message is the id of a message to the root or to a child. Without one, the query is about
	// whatever the root is in the middle of, and all that the family has going counts as its work.
	Message string `json:"message,omitempty"`
	// At is the seq at which a query without `message` looks, by default the latest. To ask
	// about the same work again, give the `seq` of the first answer.
	At uint64 `json:"at,omitempty"`
}

// Outcome answers VerbOutcome. A message is finished when its last run has ended, after any
// pauses and usage limits. It is quiet when the family's children, their results, the wake-ups and
// the message's own background commands are over too. Neither is ever taken back.
type Outcome struct {
	Progress
	// Seq is the family's last event.
	Seq uint64 `json:"seq"`
	// QuietSeq is the event at which the message became quiet. One that was removed or
	// restarted, or is a child's, is quiet as soon as it is finished.
	QuietSeq uint64 `json:"quiet_seq,omitempty"`
	// BlockedSeq is set while only a person can take the message or its wake-up further. It is
	// the event since which that is so, which may be from before the message was sent.
	BlockedSeq uint64 `json:"blocked_seq,omitempty"`
	// ResumesAt is set while the thread waits out a usage limit, whichever message met it.
	ResumesAt time.Time `json:"resumes_at,omitempty,omitzero"`
	// Awaits is what keeps a finished message from being quiet.
	Awaits Awaited `json:"awaits,omitempty"`
	// Work tells the message's events from those of other messages: its runs, the children
	// that began in them, and the runs in which the agent woke to any of that.
	Work []Stretch `json:"work,omitempty"`

	// Background are its commands whose end will wake the agent.
	Background []string `json:"background,omitempty"`
	// Unseen are its commands that died with their environment, so that no one saw how they went.
	// UnseenAfter is why that environment was torn down, unless it was lost.
	Unseen      []string    `json:"unseen,omitempty"`
	UnseenAfter CloseReason `json:"unseen_after,omitempty"`
	// LastWakeup is its wake-up that had the root's latest run, once that is finished.
	LastWakeup *Progress `json:"last_wakeup,omitempty"`
	// BlockedWakeup is set if all that is left is a wake-up of its own which cannot run.
	BlockedWakeup *Progress `json:"blocked_wakeup,omitempty"`
	// Stop is the outcome of the Stop that ended its work, if one did. StopReason is set if a limit caused that.
	Stop       *StopSettled `json:"stop,omitempty"`
	StopReason string       `json:"stop_reason,omitempty"`
}

// Progress is how far one message has got.
type Progress struct {
	Message string `json:"message,omitempty"`
	Child   string `json:"child,omitempty"`
	Stage   Stage  `json:"stage"`
	// Run is the latest that the message has had.
	Run string `json:"run,omitempty"`
	// Continuation is the message with which Belay went on after a usage limit.
	Continuation string `json:"continuation,omitempty"`
	// Blocked is set while the message cannot go on until a person acts.
	Blocked Block `json:"blocked,omitempty"`
	// FinishedSeq is the event at which it was finished or removed. Its stage and its result then stay as they are.
	FinishedSeq uint64 `json:"finished_seq,omitempty"`
	// Result is how it finished. It is never RunPaused.
	Result RunOutcome `json:"result,omitempty"`
	Cause  Cause      `json:"cause,omitempty"`
	Error  string     `json:"error,omitempty"`
	// Reason is set if the message was stopped or is held, and a limit caused that.
	Reason string `json:"reason,omitempty"`
	// Unread is set if its run ended before the agent got it. It may then still be queued,
	// behind a hold. A later run of it does not change the result.
	Unread bool `json:"unread,omitempty"`
	// Overtaken is set if it failed because a hold or another message ended its wait for a usage limit.
	Overtaken bool `json:"overtaken,omitempty"`
}

// Stage is where a message is in its life.
type Stage string

// The stages.
const (
	// StageQueued waits for a run, or has come back from one unread.
	StageQueued Stage = "queued"
	// StageRunning is in a run.
	StageRunning Stage = "running"
	// StagePaused waits for answers, or for the run that takes them to the agent.
	StagePaused Stage = "paused"
	// StageLimited waits out a usage limit.
	StageLimited Stage = "limited"
	// StageFinished is over, and has a result.
	StageFinished Stage = "finished"
	// StageRemoved was taken out of the queue.
	StageRemoved Stage = "removed"
	// StageIdle answers a query without a message, if the root was in the middle of none.
	StageIdle Stage = "idle"
)

// Block is what keeps a message from going on.
type Block string

// The blocks.
const (
	// BlockHeld ends with VerbResume.
	BlockHeld Block = "held"
	// BlockQuarantined ends when the node proves its agent dead, or with VerbRecover.
	BlockQuarantined Block = "quarantined"
)

// Awaited is a kind of work that can outlast a message's own run.
type Awaited string

// The kinds. If there are several, an Outcome has the first.
const (
	// AwaitsStop is a Stop that has yet to settle.
	AwaitsStop Awaited = "stop"
	// AwaitsChildren are subagents or tasks at work.
	AwaitsChildren Awaited = "children"
	// AwaitsWakeup is a run in which the agent hears of a result, or of a command's end.
	AwaitsWakeup Awaited = "wakeup"
	// AwaitsBackground are the message's background commands.
	AwaitsBackground Awaited = "background"
)

// Stretch is a part of one thread's events.
type Stretch struct {
	Child string `json:"child,omitempty"`
	// From is the seq of its first event, and Before that of the first one past it, or 0 while it lasts.
	From   uint64 `json:"from"`
	Before uint64 `json:"before,omitempty"`
}

// Carrier is the id under which the message is queued and delivered: its own, or its continuation's.
func (p Progress) Carrier() string { return cmp.Or(p.Continuation, p.Message) }

// UntilFinished is the last event for someone who waits for the message itself: the one at
// which it finished or was blocked. It is 0 while there is more to wait for.
func (o Outcome) UntilFinished() uint64 { return cmp.Or(o.FinishedSeq, o.BlockedSeq) }

// UntilQuiet is UntilFinished for someone who also waits for all that the message left going.
func (o Outcome) UntilQuiet() uint64 { return cmp.Or(o.QuietSeq, o.BlockedSeq) }

// Owns reports whether an event, up to Seq, is part of the message's work.
func (o Outcome) Owns(e Event) bool {
	if o.Message == "" && (e.Child != "" || e.Run == "") {
		return true
	}
	return slices.ContainsFunc(o.Work, func(s Stretch) bool {
		return s.Child == e.Child && s.From <= e.Seq && (s.Before == 0 || e.Seq < s.Before)
	})
}

// MovesOutcomes reports whether the event can change an Outcome. After any other, such as
// an agent's output, a client need not ask again.
func (e Event) MovesOutcomes() bool {
	switch e.Data.(type) {
	case *MessageQueued, *MessageDelivered, *MessageReturned, *MessageEdited, *MessageMoved, *MessageRemoved,
		*QueueHeld, *QueueResumed, *RunDispatched, *RunEnded, *StopRequested, *StopSettled,
		*RequestSettled, *RequestDropped, *ChildCreated, *ChildResumed, *ChildEnded, *ResultFetched, *ResultDiscarded,
		*AgentBackground, *EnvironmentReleased, *ThreadQuarantined, *ThreadRecovered:
		return true
	}
	return false
}
