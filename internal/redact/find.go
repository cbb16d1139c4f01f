package redact

import (
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// Find returns one event of each message, reply, call or output that has a text, also
// across the pieces of a reply, or in an object, which read returns.
func Find(events iter.Seq2[contracts.Event, error], text string, read func(object string) ([]byte, error)) (found []contracts.Event, err error) {
	// A call's input is JSON, in which some characters are spelled otherwise.
	quoted, err := contracts.ValueOf(text)
	if err != nil {
		return nil, err
	}
	escaped, _ := json.Marshal(text) // A string always can be.
	spellings := []string{text, string(quoted[1 : len(quoted)-1]), string(escaped[1 : len(escaped)-1])}
	has := func(in string) bool {
		return slices.ContainsFunc(spellings, func(spelled string) bool { return strings.Contains(in, spelled) })
	}

	g, tails := newGrouping(), map[*item]string{}
	for e, err := range events {
		if err != nil {
			return nil, err
		}
		it := g.add(e)
		if it == nil || it.named {
			continue
		}
		t := textsOf(e.Data)
		texts := t.all()
		if piece := pieceOf(e.Data); piece != nil {
			joined := tails[it] + *piece
			texts, tails[it] = append(texts, joined), strings.Clone(joined[max(0, len(joined)-len(text)):])
		}
		for _, object := range t.objects() {
			content, err := read(object)
			if err != nil {
				return nil, err
			}
			it.named = it.named || has(string(content))
		}
		if it.named = it.named || slices.ContainsFunc(texts, has); it.named {
			found = append(found, e)
		}
	}
	return found, nil
}
