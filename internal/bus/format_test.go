package bus_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/natstest"
)

// Sizes and ages are an operator's to change. These settings carry the guarantees.
func TestStreamsAndBucketsKeepTheirMeaning(t *testing.T) {
	streams := natstest.Bus(t, natstest.Server(t)).JS.ListStreams(t.Context())
	settings := map[string]string{}
	for info := range streams.Info() {
		c := info.Config
		settings[c.Name] = fmt.Sprintf("subjects=%s retention=%s discard=%s per_subject=%t one_per_subject=%t ttl=%t rollup=%t storage=%s",
			c.Subjects, c.Retention, c.Discard, c.DiscardNewPerSubject, c.MaxMsgsPerSubject == 1, c.AllowMsgTTL, c.AllowRollup, c.Storage)
		if c.SubjectTransform != nil {
			settings[c.Name+" transform"] = c.SubjectTransform.Source + " " + c.SubjectTransform.Destination
		}
		if c.RePublish != nil {
			settings[c.Name+" republish"] = c.RePublish.Source + " " + c.RePublish.Destination
		}
	}
	require.NoError(t, streams.Err())
	fixture.Facts(t, "testdata/streams.txt", settings)
}

// The server computes the partition. If it changed, a thread's waiting commands
// would be overtaken by its new ones.
func TestAThreadKeepsItsPartition(t *testing.T) {
	b := natstest.Bus(t, natstest.Server(t))
	stored := map[string]string{}
	for _, subject := range []string{
		"belay.cmd.default.main.send", "belay.cmd.default.main.stop", "belay.report.default.main.n1",
		"belay.verdict.default.main.q1", "belay.tick.default.main.sweep", "belay.cmd.default.Main.send",
		"belay.cmd.team-a.fix_42.send", "belay.cmd.p." + strings.Repeat("t", contracts.MaxName) + ".send", "belay.cmd.stray",
	} {
		ack, err := b.JS.Publish(t.Context(), subject, nil)
		require.NoError(t, err)
		msg, err := b.Next(t.Context(), contracts.StreamInbox, ">", ack.Sequence-1)
		require.NoError(t, err)
		stored[subject] = msg.Subject
	}
	fixture.Facts(t, "testdata/partitions.txt", stored)
}
