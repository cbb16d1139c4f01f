package driver

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	// Codex gives the agent's local time, and a date unless that is today.
	codexReset = regexp.MustCompile(`(?i)try again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+:\d\d [AP]M)`)
	// Alibaba gives no year.
	alibabaReset = regexp.MustCompile(`reset at (\d\d-\d\d \d\d:\d\d:\d\d) UTC`)
	waitPattern  = regexp.MustCompile(`(?i)(?:resets?|retry|try again) (?:after|in) ((?:[\d.]+ ?[a-z]+,? ?)+)`)
	spanPattern  = regexp.MustCompile(`(?i)([\d.]+) ?(ms|d|h|m|s)`)

	units = map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}
)

// resetIn returns when a limit ends by an error's words, or the zero time.
func resetIn(text string, now time.Time, zone *time.Location) time.Time {
	if m := codexReset.FindStringSubmatch(text); m != nil {
		day := m[1] + m[2]
		if day == "" {
			day = now.In(zone).Format("Jan 2, 2006")
		}
		if at, err := time.ParseInLocation("Jan 2, 2006 3:04 PM", day+" "+m[3], zone); err == nil {
			return at.Add(time.Minute) // It leaves out the seconds.
		}
	}
	if m := alibabaReset.FindStringSubmatch(text); m != nil {
		for _, year := range []int{now.UTC().Year(), now.UTC().Year() + 1} {
			if at, err := time.Parse("2006-01-02 15:04:05", strconv.Itoa(year)+"-"+m[1]); err == nil && now.Sub(at) < units["d"] {
				return at
			}
		}
	}
	var seconds float64
	if m := waitPattern.FindStringSubmatch(text); m != nil {
		for _, span := range spanPattern.FindAllStringSubmatch(m[1], -1) {
			n, _ := strconv.ParseFloat(span[1], 64) // What is no number adds nothing.
			seconds += n * units[strings.ToLower(span[2])].Seconds()
		}
	}
	if seconds == 0 {
		return time.Time{}
	}
	const year = 365 * 24 * 60 * 60
	return now.Add(time.Duration(min(seconds, year) * float64(time.Second)))
}

// zoneOf returns the time zone of a program with that environment.
func zoneOf(env []string) *time.Location {
	for _, variable := range env {
		if name, ok := strings.CutPrefix(variable, "TZ="); ok {
			if zone, err := time.LoadLocation(strings.TrimPrefix(name, ":")); err == nil {
				return zone
			}
		}
	}
	return time.Local
}
