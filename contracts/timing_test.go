package contracts

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parseSchedule(t *testing.T, timing Timing) (Command, *Refusal) {
	t.Helper()
	return ParseCommand(VerbSchedule, marshal(t, JSON, Schedule{Text: "hi", Timing: timing}))
}

// 2030 begins on a Tuesday. Clocks change on 10 March and 3 November in New York,
// and on 31 March and 27 October in Paris.
func TestSchedulesFireWhenPeopleMeanThemTo(t *testing.T) {
	const layout, newYork, paris = "01-02 15:04", "America/New_York", "Europe/Paris"
	for _, c := range []struct {
		Timing
		after, want string
	}{
		{Timing{Cron: " 0\t9  * * MON-Fri\r\n", Zone: "utc"}, "01-04 09:00", "01-07 09:00, 01-08 09:00"},
		{Timing{Cron: "00 09 * * 7"}, "01-01 00:00", "01-06 09:00, 01-13 09:00"},
		{Timing{Cron: "0 9 * * 6-7"}, "01-01 00:00", "01-05 09:00, 01-06 09:00, 01-12 09:00"},
		{Timing{Cron: "0 9 * * wed,sat-sun"}, "01-01 00:00", "01-02 09:00, 01-05 09:00, 01-06 09:00"},
		{Timing{Cron: "@Daily", Zone: " Asia/Kolkata "}, "01-01 00:00", "01-01 18:30, 01-02 18:30"},
		{Timing{Cron: "@every 1h 30m"}, "01-01 00:00", "01-01 01:30, 01-01 03:00"},
		{Timing{Cron: "30 2 * * *", Zone: newYork}, "03-09 00:00", "03-09 07:30, 03-10 07:30, 03-11 06:30"},
		{Timing{Cron: "30 1 * * *", Zone: newYork}, "11-03 00:00", "11-03 05:30, 11-04 06:30"},
		{Timing{Cron: "30 1 * * *", Zone: newYork}, "11-03 06:10", "11-04 06:30"},
		{Timing{Cron: "30 2 * * *", Zone: paris}, "03-30 00:00", "03-30 01:30, 03-31 01:30, 04-01 00:30"},
		{Timing{Cron: "30 2 * * *", Zone: paris}, "10-26 00:00", "10-26 00:30, 10-27 01:30, 10-28 01:30"},
		{Timing{Cron: "30 * * * *", Zone: paris}, "10-27 00:00", "10-27 00:30, 10-27 01:30, 10-27 02:30"},
		{Timing{At: "2030-07-01 09:00", Zone: paris}, "01-01 00:00", "07-01 07:00"},
		{Timing{At: "2030-07-01t09:00:00z", Zone: paris}, "01-01 00:00", "07-01 09:00"},
		{Timing{At: "2030-07-01T09:00-04:00"}, "01-01 00:00", "07-01 13:00"},
		{Timing{At: "2030-07-01T09:00:00+0530", Zone: paris}, "01-01 00:00", "07-01 03:30"},
		{Timing{At: "2030-07-01 09:00-0400"}, "01-01 00:00", "07-01 13:00"},
		{Timing{At: "2030-03-10 02:30", Zone: newYork}, "01-01 00:00", "03-10 07:30"},
	} {
		command, no := parseSchedule(t, c.Timing)
		require.Nil(t, no, c.Timing)
		at, err := time.Parse("2006-"+layout, "2030-"+c.after)
		require.NoError(t, err)
		for want := range strings.SplitSeq(c.want, ", ") {
			at, err = command.(*Schedule).Next(at)
			require.NoError(t, err)
			assert.Equal(t, want, at.Format(layout), c.Timing)
		}
	}
}

func TestBadTimingsAreToldTheCause(t *testing.T) {
	for want, timings := range map[string][]Timing{
		`give either "at" or "cron"`: {{}, {Cron: " "}, {At: "2030-01-01 09:00", Cron: "@daily"}},
		`give minute, hour, day, month and weekday`: {
			{Cron: "0 9 * *"},
			{Cron: "0 0 9 * * *"},
			{Cron: "0 24 * * *"},
			{Cron: "*/0 * * * *"},
			{Cron: "0 9 * * monday"},
			{Cron: "0 9 * * 8"},
			{Cron: "0 9 L * *"},
			{Cron: "0 9 * * 1–5"},
			{Cron: ", * * * *"},
			{Cron: `"0 9 * * *"`},
			{Cron: "@reboot"},
			{Cron: "every day"},
		},
		`give an interval of a second or more`: {{Cron: "@every"}, {Cron: "@every 1d"}, {Cron: "@every 10ms"}, {Cron: "@every -1h"}},
		`never comes`:                          {{Cron: "0 0 30 2 *"}, {Cron: "* * 31 apr *"}},
		`give the time zone as "zone"`:         {{Cron: "CRON_TZ=Europe/Paris 0 9 * * *"}, {Cron: "TZ=UTC"}},
		`give a name such as Europe/Paris`: {
			{Cron: "@daily", Zone: "Paris"},
			{Cron: "@daily", Zone: "+02:00"},
			{Cron: "@daily", Zone: "PST"},
			{Cron: "@daily", Zone: "Local"},
			{Cron: "@daily", Zone: "localtime"},
			{Cron: "@daily", Zone: "../UTC"},
		},
		`give a time such as`: {
			{At: "tomorrow"},
			{At: "09:00"},
			{At: "2030-01-31"},
			{At: "01/02/2030 09:00"},
			{At: "2030-02-30 09:00"},
			{At: "0030-01-01 09:00"},
			{At: "9999-12-31T23:00:00-10:00"},
		},
	} {
		for _, timing := range timings {
			_, no := parseSchedule(t, timing)
			require.NotNil(t, no, timing)
			assert.ErrorContains(t, no, want, timing)
		}
	}
}
