package contracts

import (
	"cmp"
	"strings"
	"time"
)

// Schedule has a message sent to the thread later, with OriginSchedule. Like a
// Send, it may create the thread. The schedule's id is the command's.
type Schedule struct {
	Header
	Text string `json:"text"`
	Timing
	Setup
}

// Unschedule removes a schedule. A message that it has queued stays.
type Unschedule struct {
	Header
	Schedule string `json:"schedule"`
}

// Verb returns VerbSchedule.
func (*Schedule) Verb() Verb { return VerbSchedule }

// Verb returns VerbUnschedule.
func (*Unschedule) Verb() Verb { return VerbUnschedule }

func (c *Schedule) check() *Refusal {
	c.At, c.Zone, c.Cron = strings.TrimSpace(c.At), strings.TrimSpace(c.Zone), strings.Join(strings.Fields(strings.ToLower(c.Cron)), " ")
	switch {
	case strings.TrimSpace(c.Text) == "":
		return Refuse(CodeInvalid, `"text" is empty: give the message to send`)
	case len(c.Text) > MaxScheduleText:
		return Refuse(CodeTooLarge, "text has %d bytes: a scheduled message has at most %d", len(c.Text), MaxScheduleText)
	case c.Child != "":
		return Refuse(CodeUnsupported, `a schedule belongs to a root thread: leave out "child"`)
	}
	if no := cmp.Or(checkLabel("at", c.At), checkLabel("cron", c.Cron), checkLabel("zone", c.Zone), c.checkSetup()); no != nil {
		return no
	}
	if _, err := c.Next(time.Unix(0, 0)); err != nil {
		return Refuse(CodeInvalid, "%v", err)
	}
	return nil
}

func (c *Unschedule) check() *Refusal { return required("schedule", c.Schedule) }

// Scheduled is a schedule that will fire.
type Scheduled struct {
	ID   string `json:"schedule"`
	Text string `json:"text"`
	Timing
	NextAt time.Time `json:"next"`
}

// ScheduleList answers VerbSchedules.
type ScheduleList struct {
	Schedules []Scheduled `json:"schedules"`
}

// ThreadSchedule is a schedule, with the thread that it sends to.
type ThreadSchedule struct {
	Thread string `json:"thread"`
	Scheduled
}

// SchedulePage answers VerbSchedules about a project, by thread and then oldest first.
type SchedulePage struct {
	Schedules []ThreadSchedule `json:"schedules"`
	Next      string           `json:"next,omitempty"`
}

// ScheduleAdded accepts a schedule.
type ScheduleAdded struct {
	event
	Scheduled
}

// ScheduleFired stands for every firing that had come due.
type ScheduleFired struct {
	event
	Schedule string `json:"schedule"`
	// Message is the one that was queued, or else Skipped says why none was.
	Message string `json:"message,omitempty"`
	Skipped string `json:"skipped,omitempty"`
	// Next is absent after the last firing.
	Next time.Time `json:"next,omitempty,omitzero"`
}

// ScheduleRemoved ends a schedule.
type ScheduleRemoved struct {
	event
	Schedule string `json:"schedule"`
}
