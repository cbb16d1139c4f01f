package bus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Partitions is how many numbers the inbox spreads its subjects over. That is part of the
// stored format, and has no other meaning.
const Partitions = 32

// Backlog is how many undecided inputs one inbox subject holds. Each verb of a
// thread has its own subject, so a flood of sends leaves room for a Stop.
const Backlog = 2000

// Buckets that only the services use.
const (
	BucketWatches   = "belay_watches"
	BucketSnapshots = "belay_snapshots"
	BucketReceipts  = "belay_receipts"
	BucketGrants    = "belay_grants"
)

// StreamRestore exists, empty, from the start of a restore until it is complete. No
// service starts meanwhile. It is a stream because every service may list those.
const StreamRestore = "BELAY_RESTORE"

// ErrRestoring means that StreamRestore exists.
var ErrRestoring = errors.New("a restore is under way, or was interrupted: wait for `belay admin restore`, or run it again")

// PartitionPrefix starts the subjects under which the inbox stores a partition.
// The source, project, thread and last token of the original subject follow.
func PartitionPrefix(n int) string { return fmt.Sprintf("belay.inbox.%d.", n) }

// FamilyInbox matches all that the inbox has stored for a family from a source, which may be "*".
func FamilyInbox(ref contracts.Ref, from wire.Source) string {
	return "belay.inbox.*." + string(from) + "." + ref.String() + ".*"
}

// SentAs returns the subject to which a message of the inbox was published.
func SentAs(stored string) string {
	if tokens := strings.SplitN(stored, ".", 4); len(tokens) == 4 && tokens[1] == "inbox" {
		return "belay." + tokens[3]
	}
	return stored
}

// InboxSubjects are those that the inbox listens on. A message with the wrong
// number of tokens escapes the transform, and is stored under one of these.
func InboxSubjects() []string {
	var subjects []string
	for _, source := range wire.Sources {
		subjects = append(subjects, "belay."+string(source)+".>")
	}
	return subjects
}

func streams() []jetstream.StreamConfig {
	// JetStream drops repeats of a Nats-Msg-Id across all subjects, and so
	// across projects. This is the least that it allows.
	const noDeduplication = 100 * time.Millisecond

	queue := func(name, description string, perSubject int64, subjects ...string) jetstream.StreamConfig {
		return jetstream.StreamConfig{
			Name: name, Description: description, Subjects: subjects, Retention: jetstream.WorkQueuePolicy,
			MaxMsgsPerSubject: perSubject, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
			Duplicates: noDeduplication,
		}
	}
	inbox := queue(contracts.StreamInbox, "Commands, reports and verdicts that wait for dispatch", Backlog, InboxSubjects()...)
	inbox.SubjectTransform = &jetstream.SubjectTransformConfig{
		Source: "belay.*.*.*.*",
		Destination: fmt.Sprintf("belay.inbox.{{partition(%d,2,3)}}.{{wildcard(1)}}.{{wildcard(2)}}.{{wildcard(3)}}.{{wildcard(4)}}",
			Partitions),
	}
	return []jetstream.StreamConfig{
		{
			Name: contracts.StreamEvents, Description: "The journals, one subject for each family",
			Subjects: []string{"belay.events.*.*"}, Discard: jetstream.DiscardNew,
			RePublish: &jetstream.RePublish{Source: "belay.events.>", Destination: "belay.live.>"},
		},
		{
			Name: contracts.StreamRedacted, Description: "Commits without their redacted texts, which fill the holes in the journals",
			Subjects: []string{"belay.redacted.>"}, Discard: jetstream.DiscardNew,
		},
		inbox,
		queue(contracts.StreamRuns, "Runs and teardowns, unacked until they are done", 1, "belay.work.>"),
		queue(contracts.StreamRequests, "Requests that wait to be screened", 1, "belay.screen.>"),
		{
			Name: contracts.StreamDead, Description: "Input that could not be decided, with the reason",
			Subjects: []string{"belay.dead.>"}, MaxAge: 14 * 24 * time.Hour, MaxBytes: 64 << 20,
		},
	}
}

// buckets are spelled out as the streams that the client library would make of them,
// so that they are compared and updated as the others are.
func buckets() []jetstream.StreamConfig {
	// expiryTrace is how long the server's own marker for an expired key lasts.
	const expiryTrace = time.Minute
	bucket := func(name, description string) jetstream.StreamConfig {
		return jetstream.StreamConfig{
			Name: bucketStream(name), Description: description, Subjects: []string{"$KV." + name + ".>"},
			MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true, AllowDirect: true,
			AllowMsgTTL: true, SubjectDeleteMarkerTTL: expiryTrace,
		}
	}
	return []jetstream.StreamConfig{
		bucket(contracts.BucketStops, "Stops that wait for a teardown"),
		bucket(contracts.BucketLeases, "Environments that may be alive"),
		bucket(contracts.BucketNodes, "Nodes that are alive"),
		bucket(contracts.BucketRoster, "Every node that has joined"),
		bucket(contracts.BucketDrains, "Nodes whose threads are to go on elsewhere"),
		bucket(BucketGrants, "Remembered decisions"),
		bucket(BucketWatches, "The deadlines and nodes that each family depends on"),
		bucket(BucketSnapshots, "Recent states of long journals; safe to empty"),
		bucket(BucketReceipts, "Receipts from before a family's snapshot"),
	}
}

// objectStream is what Belay needs of an object store. Package blob creates those.
func objectStream(bucket string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: "OBJ_" + bucket, Subjects: []string{"$O." + bucket + ".C.>", "$O." + bucket + ".M.>"},
		Discard: jetstream.DiscardNew, AllowRollup: true,
	}
}

// layout starts with the journals.
func layout() []jetstream.StreamConfig { return append(streams(), buckets()...) }

// StreamNames lists all of Belay's streams, the buckets' too, but not the projects' object stores.
func StreamNames() (names []string) {
	for _, stream := range layout() {
		names = append(names, stream.Name)
	}
	return names
}

func (b *Bus) createMissing(ctx context.Context, replicas int) error {
	exists, err := b.streamNames(ctx)
	if err != nil {
		return err
	}
	if exists[StreamRestore] {
		return ErrRestoring
	}
	// A service that may not create them gets no answer, and is to look again soon.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, stream := range layout() {
		if stream.Replicas = replicas; !exists[stream.Name] {
			if _, err := b.JS.CreateStream(ctx, stream); err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
				return fmt.Errorf("create stream %s (Belay needs nats-server 2.11 or later): %w", stream.Name, err)
			}
		}
	}
	return nil
}
