package projection

import (
	"context"
	"encoding/base64"
	"fmt"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/api"
)

// Each list yields a row's cursor, and then its item.
const (
	selectThreads = `
		SELECT updated_at, thread, 0, summary FROM families
		WHERE project = ? AND (updated_at, thread) < (?, ?) AND ? IN ('', status) AND summary IS NOT NULL
		ORDER BY updated_at DESC, thread DESC`
	selectRequests = `
		SELECT raised_at, thread, number, request FROM requests
		WHERE project = ? AND (raised_at, thread, number) > (?, ?, ?)
		ORDER BY raised_at, thread, number`
)

// cursor is a row's place in its list. It comes from the journal alone, so it
// holds on every replica, and after the row has gone.
type cursor struct {
	// rank is a time, or a sequence in the stream or in a family.
	rank   int64
	thread string
	number int
}

func (c *cursor) format(list contracts.Verb) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%s %d %s %d", list, c.rank, c.thread, c.number))
}

// parse leaves c as it is if text is empty.
func (c *cursor) parse(list contracts.Verb, text string) error {
	if text == "" {
		return nil
	}
	plain, err := base64.RawURLEncoding.DecodeString(text)
	if err == nil {
		_, err = fmt.Sscanf(string(plain), string(list)+" %d %s %d", &c.rank, &c.thread, &c.number)
	}
	if err != nil {
		return contracts.Refuse(contracts.CodeInvalid, `%q is no cursor for %s: give "next" from the page before, or none for the first page`,
			contracts.Abridge(text, contracts.MaxName), list)
	}
	return nil
}

// readPage returns as many items as the limit and the answer's room allow, and a
// cursor if more follow.
func readPage[T any](ctx context.Context, s store, c api.Call, limit uint, query string, args ...any) (items []T, next string, err error) {
	rows, err := s.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, "", err
	}
	defer rows.Close()

	items = []T{}
	var last cursor
	for room := c.Room; rows.Next(); {
		var (
			at   cursor
			blob []byte
			item T
		)
		if err := rows.Scan(&at.rank, &at.thread, &at.number, &blob); err != nil {
			return nil, "", err
		}
		if err := decodeBlob(blob, &item); err != nil {
			return nil, "", err
		}
		if room -= c.Size(item) + 1; room < 0 && len(items) > 0 || len(items) == contracts.PageSize(limit) {
			return items, last.format(c.Verb), nil
		}
		items, last = append(items, item), at
	}
	return items, "", rows.Err()
}
