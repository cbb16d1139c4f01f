package contracts

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // Every replica must know every zone, whatever its image has.

	"github.com/robfig/cron/v3"
)

// Timing says when a schedule fires: once At a time, or on a Cron line.
type Timing struct {
	// At is RFC 3339, or a date and a time of day in Zone.
	At string `json:"at,omitempty"`
	// Cron has five fields, or is a word such as @daily, or "@every 90m".
	Cron string `json:"cron,omitempty"`
	// Zone is an IANA name, such as Europe/Paris. The default is UTC.
	Zone string `json:"zone,omitempty"`
}

// Next returns the first firing of a Cron line after a time, or else At.
func (t Timing) Next(after time.Time) (time.Time, error) {
	zone, err := time.LoadLocation(t.Zone)
	switch {
	case err != nil || zone == time.Local:
		return time.Time{}, fmt.Errorf("zone is %q: give a name such as Europe/Paris or UTC", t.Zone)
	case (t.At == "") == (t.Cron == ""):
		return time.Time{}, errors.New(`give either "at" or "cron"`)
	case t.At != "":
		return parseAt(t.At, zone)
	case strings.Contains(t.Cron, "="):
		return time.Time{}, fmt.Errorf(`cron is %q: give the time zone as "zone"`, t.Cron)
	}
	line, err := cron.ParseStandard(t.Cron)
	if err != nil {
		return time.Time{}, fmt.Errorf(`cron is %q (%w): give minute, hour, day, month and weekday, as in "0 9 * * mon-fri"`, t.Cron, err)
	}
	// The library would quietly make a shorter interval a second.
	if every, err := time.ParseDuration(strings.TrimPrefix(t.Cron, "@every ")); err == nil && every < time.Second {
		return time.Time{}, fmt.Errorf("cron is %q: give an interval of a second or more", t.Cron)
	}
	next := line.Next(after.In(zone))
	if next.IsZero() {
		return next, fmt.Errorf("cron is %q, which never comes: check the day and the month", t.Cron)
	}
	return next.UTC(), nil
}

func parseAt(text string, zone *time.Location) (time.Time, error) {
	spelled := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if at, err := time.ParseInLocation(layout, spelled, zone); err == nil && at.Year() >= 2000 {
			return at.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("at is %q: give a time such as 2030-01-31T09:00:00Z", text)
}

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
