package api

import "github.com/belay-run/belay/contracts"

// ThreadSchedule is a schedule, with the thread that it sends to.
type ThreadSchedule struct {
	Thread string `json:"thread"`
	contracts.Scheduled
}

// SchedulePage answers VerbSchedules about a project, by thread and then oldest first.
type SchedulePage struct {
	Schedules []ThreadSchedule `json:"schedules"`
	Next      string           `json:"next,omitempty"`
}
