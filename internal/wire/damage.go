package wire

import (
	"errors"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// HeaderDamaged marks a message in the inbox as a complaint, and has the subject of a
// queue's item that cannot be read. Dispatch then replaces that from the journal.
const HeaderDamaged = "Belay-Damaged"

// ReadItem decodes a Work or a Screening. Its subject follows from its content, so one
// that is stored under another is damaged too.
func ReadItem[T interface{ Subject() string }](subject string, body []byte) (item T, err error) {
	if err = contracts.Unmarshal(body, &item); err == nil && item.Subject() != subject {
		err = errors.New("its content does not fit its subject")
	}
	return item, err
}

// ItemOf takes apart the subject of a Work or a Screening.
func ItemOf(subject string) (ref contracts.Ref, name string) {
	tokens := strings.Split(subject, ".")
	if len(tokens) < 5 {
		return ref, ""
	}
	tokens = tokens[len(tokens)-3:]
	return contracts.Ref{Project: tokens[0], Thread: tokens[1]}, tokens[2]
}
