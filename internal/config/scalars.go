package config

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
)

// word returns a scalar in lower case, without the space around it. It is empty
// for a list or a mapping.
func (v value) word() string { return strings.ToLower(strings.TrimSpace(v.node.Value)) }

// text takes a scalar as it was typed, so that 1.10, 007 and no stay what they are.
func text(to *string) reader {
	return func(v value) error {
		switch {
		case v.node.Kind != yaml.ScalarNode:
			return v.mismatch("text, in quotes if it has brackets or a colon")
		case strings.ContainsRune(v.node.Value, 0):
			return v.mismatch("text without a NUL character")
		}
		*to = v.node.Value
		return nil
	}
}

// name reads the name of a node or a pool. An empty one keeps the default.
func name(to *string, what string) reader {
	return func(v value) error {
		var typed string
		if err := text(&typed)(v); err != nil || typed == "" {
			return err
		}
		*to = strings.TrimSpace(typed)
		return v.checkName(what, *to)
	}
}

func (v value) checkName(what, name string) error {
	if no := contracts.CheckName(what, name); no != nil {
		return v.errorf("%s", no.Detail)
	}
	return nil
}

func variable(to *string) reader {
	return func(v value) error {
		if err := text(to)(v); err != nil {
			return err
		}
		return v.checkVariable(*to)
	}
}

func (v value) checkVariable(name string) error {
	if name == "" || strings.ContainsAny(name, "=$* \t\r\n\x00") {
		return v.errorf("%q is no variable name: give the name alone, such as MY_API_KEY", contracts.Abridge(name, contracts.MaxName))
	}
	return nil
}

// oneOf accepts a choice in any case. An empty one keeps the default.
func oneOf(to *string, choices ...string) reader {
	return func(v value) error {
		switch {
		case slices.Contains(choices, v.word()):
			*to = v.word()
		case v.node.Kind != yaml.ScalarNode || v.word() != "":
			return v.mismatch("one of " + strings.Join(choices, ", "))
		}
		return nil
	}
}

func boolean(to *bool) reader {
	return func(v value) error {
		switch v.word() {
		case "true", "yes", "on":
			*to = true
		case "false", "no", "off":
			*to = false
		default:
			return v.mismatch("true or false")
		}
		return nil
	}
}

const unbounded = math.MaxInt

func number(to *int, least, most int) reader {
	want := "a whole number from " + strconv.Itoa(least) + " to " + strconv.Itoa(most)
	if most == unbounded {
		want = "a whole number from " + strconv.Itoa(least) + " up"
	}
	return func(v value) error {
		n, err := strconv.Atoi(v.word())
		if err != nil || n < least || n > most {
			return v.mismatch(want)
		}
		*to = n
		return nil
	}
}

func duration(to *time.Duration, least time.Duration) reader {
	return func(v value) error {
		d, ok := parseDuration(v.word())
		switch {
		case !ok:
			return v.mismatch("a duration with a unit, such as 500ms, 30s, 10m, 1h30m or 7d")
		case d < least:
			return v.mismatch("a duration of at least " + least.String())
		}
		*to = d
		return nil
	}
}

var (
	leadingDays = regexp.MustCompile(`^([\d.]+)d(\d.*)?$`)
	// A space may follow a number or a unit, but not split a number.
	unitSpace = regexp.MustCompile(` *([a-zµ]+) *`)
)

// parseDuration adds days to Go's durations.
func parseDuration(typed string) (time.Duration, bool) {
	typed = unitSpace.ReplaceAllString(typed, "$1")
	parts := leadingDays.FindStringSubmatch(typed)
	if parts == nil {
		d, err := time.ParseDuration(typed)
		return d, err == nil
	}
	days, err := strconv.ParseFloat(parts[1], 64)
	if err != nil {
		return 0, false
	}
	d, err := time.ParseDuration(strconv.FormatFloat(24*days, 'f', -1, 64) + "h" + parts[2])
	return d, err == nil
}

// folder reads an absolute path, in which a leading ~ is the user's home.
func folder(to *string) reader {
	return func(v value) error {
		var path string
		if err := text(&path)(v); err != nil {
			return err
		}
		if path == "~" || strings.HasPrefix(path, "~/") {
			home, err := os.UserHomeDir()
			if err != nil {
				return v.errorf("~ cannot be expanded (%v): give an absolute path", err)
			}
			path = home + path[1:]
		}
		if !filepath.IsAbs(path) {
			return v.mismatch("an absolute path, or one that starts with ~/")
		}
		*to = filepath.Clean(path)
		return nil
	}
}

func amount(to *float64) reader {
	return func(v value) error {
		n, err := strconv.ParseFloat(v.word(), 64)
		if err != nil || !(n >= 0 && n < math.MaxFloat64) {
			return v.mismatch("a number from 0 up, such as 12.50, without a currency")
		}
		*to = n
		return nil
	}
}
