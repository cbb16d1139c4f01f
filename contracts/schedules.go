package contracts

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // Every replica must know every zone, whatever its image has.

	"github.com/robfig/cron/v3"
)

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

// Timing says when a schedule fires: once At a time, or on a Cron line.
type Timing struct {
	// At is RFC 3339, or a date and a time of day in Zone. A time in the past fires at once.
	At string `json:"at,omitempty"`
	// Cron is minute, hour, day, month and weekday; or `@hourly`, `@daily` and the like; or `@every 90m`.
	Cron string `json:"cron,omitempty"`
	// Zone is an IANA name, such as Europe/Paris. The default is UTC.
	Zone string `json:"zone,omitempty"`
}

// Next returns the first firing of a Cron line after a time, or else At.
func (t Timing) Next(after time.Time) (time.Time, error) {
	zone, err := parseZone(t.Zone)
	switch {
	case err != nil:
		return time.Time{}, err
	case (t.At == "") == (t.Cron == ""):
		return time.Time{}, errors.New(`give either "at" or "cron"`)
	case t.At != "":
		return parseAt(t.At, zone)
	}
	line, err := parseCron(t.Cron)
	if err != nil {
		return time.Time{}, err
	}
	next := nextFiring(line, after.In(zone))
	if next.IsZero() {
		return next, fmt.Errorf("cron is %q, which never comes: check the day and the month", t.Cron)
	}
	return next.UTC(), nil
}

func parseZone(name string) (*time.Location, error) {
	if name == "" || strings.EqualFold(name, "UTC") {
		return time.UTC, nil
	}
	// Local and localtime would mean something else on each replica.
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local || name == "localtime" {
		return nil, fmt.Errorf("zone is %q: give a name such as Europe/Paris, with its capitals, or UTC", name)
	}
	return zone, nil
}

// atLayouts include an offset without a colon, which is what strftime's %z gives.
var atLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05",
	"2006-01-02T15:04Z07:00", "2006-01-02T15:04Z0700", "2006-01-02T15:04",
}

func parseAt(text string, zone *time.Location) (time.Time, error) {
	spelled := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range atLayouts {
		switch at, err := time.Parse(layout, spelled); {
		case err != nil || at.Year() < 2000 || at.Year() >= 3000:
		case strings.Contains(layout, "Z"):
			return at.UTC(), nil
		default:
			return whenClocksShow(at, zone).UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("at is %q: give a time such as 2030-01-31T09:00:00Z", text)
}

func parseCron(text string) (cron.Schedule, error) {
	if interval, ok := strings.CutPrefix(text, "@every"); ok {
		// The library would quietly make a shorter interval a second.
		every, err := time.ParseDuration(strings.ReplaceAll(interval, " ", ""))
		if err != nil || every < time.Second {
			return nil, fmt.Errorf(`cron is %q: give an interval of a second or more, in s, m or h, as in "@every 90m"`, text)
		}
		return cron.Every(every), nil
	}
	if strings.Contains(text, "=") {
		return nil, fmt.Errorf(`cron is %q: give the time zone as "zone"`, text)
	}
	fields := strings.Fields(text)
	if len(fields) == 5 {
		fields[4] = sundayFirst(fields[4])
	}
	line, err := cron.ParseStandard(strings.Join(fields, " "))
	if spec, ok := line.(*cron.SpecSchedule); ok && (spec.Minute == 0 || spec.Hour == 0) {
		err = errors.New("a field is empty")
	}
	if err != nil {
		return nil, fmt.Errorf(`cron is %q (%w): give minute, hour, day, month and weekday, as in "0 9 * * mon-fri"`,
			text, err)
	}
	return line, nil
}

// sundayFirst respells weekdays that end with Sunday, which crontabs allow and the
// library does not.
func sundayFirst(weekdays string) string {
	parts := strings.Split(weekdays, ",")
	for i, part := range parts {
		switch from, to, _ := strings.Cut(part, "-"); {
		case part == "7":
			parts[i] = "0"
		case to == "7", to == "sun" && from != "sun":
			parts[i] = from + "-6,0"
		}
	}
	return strings.Join(parts, ",")
}

// nextFiring keeps a line for certain hours to one firing when the clocks change.
// The library would skip it in spring, and repeat it in autumn.
func nextFiring(line cron.Schedule, after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if spec, ok := line.(*cron.SpecSchedule); !ok || spec.Hour&everyHour == everyHour {
		return line.Next(after)
	}
	for face := line.Next(clockFace(after)); !face.IsZero(); face = line.Next(face) {
		if next := whenClocksShow(face, after.Location()); next.After(after) {
			return next
		}
	}
	return time.Time{}
}

// clockFace is what clocks in t's zone show, as a time in UTC.
func clockFace(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// whenClocksShow undoes clockFace. A time that the clocks skip comes later, never earlier.
func whenClocksShow(face time.Time, zone *time.Location) time.Time {
	year, month, day := face.Date()
	t := time.Date(year, month, day, face.Hour(), face.Minute(), face.Second(), face.Nanosecond(), zone)
	return t.Add(max(0, face.Sub(clockFace(t))))
}
