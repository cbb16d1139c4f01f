package contracts

import (
	"regexp"
	"strings"
	"sync"
)

// HeaderTraceparent has the W3C trace context of a command. It is no part of the
// command's meaning: a retry may have another.
const HeaderTraceparent = "traceparent"

// Version 00 ends after its flags. A later one may go on.
var traceparentForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-|$)`)
})

// Traceparent returns the value of a HeaderTraceparent in the form of version 00,
// or "" if it is not valid.
func Traceparent(header string) string {
	if header == "" {
		return ""
	}
	parts := traceparentForm().FindStringSubmatch(strings.TrimSpace(header))
	if parts == nil {
		return ""
	}
	version, trace, parent, flags, more := parts[1], parts[2], parts[3], parts[4], parts[5] != ""
	if version == "ff" || version == "00" && more || strings.Trim(trace, "0") == "" || strings.Trim(parent, "0") == "" {
		return ""
	}
	return "00-" + trace + "-" + parent + "-" + flags
}
