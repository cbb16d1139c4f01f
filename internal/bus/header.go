package bus

import (
	"strings"

	"github.com/nats-io/nats.go"
)

// Header returns a header's first value. Senders spell the names as their HTTP
// habits have it, so case does not count.
func Header(header nats.Header, name string) string {
	for spelling, values := range header {
		if strings.EqualFold(spelling, name) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}
