package cli

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// machineZone returns the IANA name of this machine's time zone, or nothing.
// The time package knows the zone's rules, but calls it "Local".
func machineZone(etc string) string {
	if name, set := os.LookupEnv("TZ"); set {
		return zoneIn(strings.TrimPrefix(name, ":"))
	}
	if name := zoneIn(filepath.Join(etc, "localtime")); name != "" {
		return name
	}
	name, _ := os.ReadFile(filepath.Join(etc, "timezone")) // Few systems have it.
	return zoneIn(strings.TrimSpace(string(name)))
}

// zoneIn returns the zone that a name, a zone file or a link to one stands for.
func zoneIn(name string) string {
	if filepath.IsAbs(name) {
		if target, err := os.Readlink(name); err == nil && !strings.Contains(name, "zoneinfo/") {
			name = target
		}
		_, name, _ = strings.Cut(name, "zoneinfo/")
	}
	name = strings.TrimPrefix(name, "posix/")
	if zone, err := time.LoadLocation(name); err != nil || zone == time.Local {
		return ""
	}
	return name
}
