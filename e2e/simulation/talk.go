package simulation

import (
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// say makes up a text for a thread. No other is the same, and it can be found in anything that is stored.
func (w *world) say(thread, kind string) string { return w.unique("#"+kind) + "@" + thread }

var (
	said   = regexp.MustCompile(`#[a-z]+\d+@[a-z]`)
	quoted = regexp.MustCompile(`(?m)^> (#[a-z]+\d+@[a-z])$`)
)

// talk has the conversations of a family, as the texts that its agents were given.
type talk struct {
	// now is by child. The root's begins with what a fork has inherited, and lacks what was rewound.
	now map[string][]string
	// at has a conversation as it was at the end of each run, and just before each rewind.
	at map[string][]string
	// given is by run.
	given map[string][]string
	// speakers has the child of each environment.
	speakers map[uint64]string
}

func newTalk() talk {
	return talk{now: map[string][]string{}, at: map[string][]string{}, given: map[string][]string{}, speakers: map[uint64]string{}}
}

func (t *talk) follow(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RunStarted:
		t.speakers[data.Epoch] = e.Child
	case *contracts.MessageDelivered:
		if strings.HasPrefix(data.Text, "#") {
			t.now[e.Child], t.given[e.Run] = append(t.now[e.Child], data.Text), append(t.given[e.Run], data.Text)
		}
	case *contracts.MessageReturned:
		t.now[e.Child] = without(t.now[e.Child], data.Text)
	case *contracts.RunEnded:
		if data.Cause == contracts.CauseUnsupported { // The model never got them.
			t.now[e.Child] = slices.DeleteFunc(t.now[e.Child], func(text string) bool { return slices.Contains(t.given[e.Run], text) })
		}
		t.at[e.Run] = slices.Clone(t.now[e.Child])
		delete(t.given, e.Run)
	case *contracts.ThreadRewound:
		t.at[data.Rewind], t.now[""] = t.now[""], slices.Clone(t.at[data.To+data.Undoes])
	}
}

// past returns a conversation without the run that is in progress.
func (t *talk) past(child string) []string {
	past := slices.Clone(t.now[child])
	for _, texts := range t.given {
		past = slices.DeleteFunc(past, func(text string) bool { return slices.Contains(texts, text) })
	}
	return past
}

// retold is called with the transcript, which may be empty, that comes with the first prompt
// of a new session. It must have the whole conversation, and nothing else.
func (w *witness) retold(t *tree, transcript string) {
	f := w.family(t.thread)
	if f.lost[t.epoch] {
		return
	}
	var told []string
	for _, found := range quoted.FindAllStringSubmatch(transcript, -1) {
		if !slices.Contains(f.erasures.doubtful, found[1]) {
			told = append(told, found[1])
		}
	}
	want := slices.DeleteFunc(f.talk.past(f.talk.speakers[t.epoch]), func(text string) bool { return !f.erasures.gone[text].IsZero() })
	if !slices.Equal(told, want) {
		w.violate("the agent of %s was told of %q, and the conversation is %q", t.record, told, want)
	}
}
