package scenarios

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// retold lists the user's messages in the transcript that a turn begins with.
func retold(turn *puppet.Turn) (messages []string) {
	for _, match := range regexp.MustCompile(`(?m)^user:\n> (.*)$`).FindAllStringSubmatch(turn.Content[0].Text, -1) {
		messages = append(messages, match[1])
	}
	return messages
}

func TestAgentsAndForksAreToldOnlyWhatARewindHasLeft(t *testing.T) {
	d, thread := start(t, harness.Options{Puppet: puppet.Traits{Resume: true}})
	forked := func(name, run string) []string {
		fork := d.Thread(name, "puppet")
		fork.Do(&contracts.Fork{From: thread.Thread, Run: run})
		return retold(converse(t, d, fork, "r1", "go on"))
	}
	converse(t, d, thread, "r1", "one")
	converse(t, d, thread, "r2", "two")
	require.Equal(t, contracts.CodeNotFound, thread.Try(&contracts.Rewind{Run: "r3"}).Code)
	thread.Do(&contracts.Rewind{Run: "r1"})
	thread.Await("thread.rewound")
	require.Equal(t, []string{"one"}, forked("rewound", ""))

	require.Equal(t, []string{"one"}, retold(converse(t, d, thread, "r3", "three")))
	require.Equal(t, []string{"one", "two"}, forked("before", "r2"))
	require.Equal(t, []string{"one", "three"}, forked("after", ""))

	thread.Do(&contracts.Rewind{Undo: true})
	require.Equal(t, []string{"one", "two"}, retold(converse(t, d, thread, "r4", "four")))
}
