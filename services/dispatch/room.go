package dispatch

import (
	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/thread"
)

// ration tells an input that the store is nearly full, if it is.
func ration(in thread.Input, store bus.Usage) thread.Input {
	if !store.Past(bus.WorkMark) {
		return in
	}
	switch in := in.(type) {
	case thread.Command:
		if in.Cramped = true; in.Objection == nil && !hasRoom(in.Verb, store) {
			in.Objection = store.Refusal()
		}
		return in
	case thread.Report:
		in.Cramped = true
		return in
	case thread.Tick:
		in.Cramped = true
		return in
	default:
		return in
	}
}

func hasRoom(verb contracts.Verb, store bus.Usage) bool {
	switch verb {
	case contracts.VerbStop, contracts.VerbAnswer, contracts.VerbRecover, contracts.VerbRemove, contracts.VerbUnschedule, contracts.VerbDelete:
		return true
	case contracts.VerbSend, contracts.VerbSchedule, contracts.VerbEdit, contracts.VerbFork, contracts.VerbRewind:
		return !store.Past(bus.WorkMark)
	default:
		return !store.Past(bus.ReserveMark)
	}
}
