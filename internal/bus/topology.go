package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Partitions is how many numbers the inbox spreads its subjects over. It stores belay.SOURCE.… as
// belay.inbox.NUMBER.SOURCE.…. That is part of the stored format, and has no other meaning.
const Partitions = 32

// Backlog is how many undecided inputs one inbox subject holds. Each verb of a thread has its own subject, so a
// flood of sends leaves room for a Stop. Past it: `busy`, or the publish fails. Made-up threads and verbs get a
// backlog each, so give untrusted clients permission for named ones only.
const Backlog = 2000

// How long dead letters are kept, and how much of the store is reserved for them.
const (
	deadLetterAge   = 14 * 24 * time.Hour
	deadLetterBytes = 64 << 20
)

// Buckets that only the services use.
const (
	// BucketWatches has the threads with an environment or a deadline, for dispatch to give them ticks.
	BucketWatches = "belay_watches"
	// BucketSnapshots has dispatch's snapshots of long journals. They may be deleted.
	BucketSnapshots = "belay_snapshots"
	// BucketReceipts has the receipts from before a snapshot. They may be deleted only together with those.
	BucketReceipts = "belay_receipts"
	// BucketGrants has the remembered decisions.
	BucketGrants = "belay_grants"
)

// StreamRestore exists, empty, from the start of a restore until it is complete. No
// service starts meanwhile. It is a stream because every service may list those.
const StreamRestore = "BELAY_RESTORE"

// ErrRestoring means that StreamRestore exists.
var ErrRestoring = errors.New("a restore is under way, or was interrupted: " +
	"wait for `belay admin restore`, or run it again")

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

// layout has all of Belay's streams and buckets, and starts with the journals.
func layout() []jetstream.StreamConfig {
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
	inbox := queue(contracts.StreamInbox, "Commands, reports and verdicts that wait for dispatch", Backlog)
	// A message with the wrong number of tokens escapes the transform, and is stored under one of these.
	for _, source := range wire.Sources {
		inbox.Subjects = append(inbox.Subjects, "belay."+string(source)+".>")
	}
	inbox.SubjectTransform = &jetstream.SubjectTransformConfig{
		Source: "belay.*.*.*.*",
		Destination: fmt.Sprintf("belay.inbox.{{partition(%d,2,3)}}.", Partitions) +
			"{{wildcard(1)}}.{{wildcard(2)}}.{{wildcard(3)}}.{{wildcard(4)}}",
	}
	return []jetstream.StreamConfig{
		{
			Name: contracts.StreamEvents, Description: "The journals, one subject for each family",
			Subjects: []string{"belay.events.*.*"}, Discard: jetstream.DiscardNew,
			RePublish: &jetstream.RePublish{Source: "belay.events.>", Destination: "belay.live.>"},
		},
		{
			Name:        contracts.StreamRedacted,
			Description: "Commits without their redacted texts, which fill the holes in the journals",
			Subjects:    []string{"belay.redacted.>"}, Discard: jetstream.DiscardNew,
		},
		inbox,
		queue(contracts.StreamRuns, "Runs and teardowns, unacked until they are done", 1, "belay.work.>"),
		queue(contracts.StreamRequests, "Requests that wait to be screened", 1, "belay.screen.>"),
		{
			Name: contracts.StreamDead, Description: "Input that could not be decided, with the reason",
			Subjects: []string{"belay.dead.>"}, MaxAge: deadLetterAge, MaxBytes: deadLetterBytes,
		},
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

// bucket is spelled out as the stream that the client library would make of it,
// so that it is compared and updated as the others are.
func bucket(name, description string) jetstream.StreamConfig {
	// expiryTrace is how long the server's own marker for an expired key lasts.
	const expiryTrace = time.Minute
	return jetstream.StreamConfig{
		Name: bucketStream(name), Description: description, Subjects: []string{"$KV." + name + ".>"},
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true, AllowDirect: true,
		AllowMsgTTL: true, SubjectDeleteMarkerTTL: expiryTrace,
	}
}

// objectStream is what Belay needs of an object store. Package blob creates those.
func objectStream(bucket string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: "OBJ_" + bucket, Subjects: []string{"$O." + bucket + ".C.>", "$O." + bucket + ".M.>"},
		Discard: jetstream.DiscardNew, AllowRollup: true,
	}
}

// objectStorePrefix and a project's name make that of the stream of its object store.
var objectStorePrefix = objectStream(contracts.BlobBucket("")).Name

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
		if exists[stream.Name] {
			continue
		}
		stream.Replicas = replicas
		if err := b.create(ctx, stream); err != nil {
			return fmt.Errorf("create stream %s (Belay needs nats-server 2.11 or later): %w", stream.Name, err)
		}
	}
	return nil
}

// create does not mind if a service that started meanwhile was first.
func (b *Bus) create(ctx context.Context, stream jetstream.StreamConfig) error {
	if _, err := b.JS.CreateStream(ctx, stream); !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return err
	}
	return nil
}

// Standing is how one of Belay's streams compares with what this release would create.
type Standing struct {
	Stream      string       `json:"stream"`
	Missing     bool         `json:"missing,omitempty"`
	Replicas    int          `json:"replicas"`
	Differences []Difference `json:"differences,omitempty"`
	// Trouble says which copies are not at work.
	Trouble string `json:"trouble,omitempty"`
	// mended is what to create, or to update it to.
	mended jetstream.StreamConfig
}

// Has reports whether any difference has one of the remedies.
func (s Standing) Has(remedies ...Remedy) bool {
	return slices.ContainsFunc(s.Differences, func(d Difference) bool { return slices.Contains(remedies, d.Remedy) })
}

// Survey compares the streams, buckets and projects' object stores with what Belay
// needs of them. It changes nothing.
func (b *Bus) Survey(ctx context.Context, replicas int) ([]Standing, error) {
	names, err := b.streamNames(ctx)
	if err != nil {
		return nil, err
	}
	wanted := layout()
	for _, project := range projectsAmong(names) {
		wanted = append(wanted, objectStream(contracts.BlobBucket(project)))
	}
	var standings []Standing
	for _, want := range wanted {
		want.Replicas = replicas
		if !names[want.Name] {
			// The journals come first. What is added later is as durable as they are.
			if len(standings) > 0 {
				want.Replicas = standings[0].mended.Replicas
			}
			standings = append(standings, Standing{Stream: want.Name, Missing: true, Replicas: want.Replicas, mended: want})
			continue
		}
		stream, err := b.JS.Stream(ctx, want.Name)
		if err != nil {
			return nil, fmt.Errorf("read the settings of %s: %w", want.Name, err)
		}
		mended, differences := compare(stream.CachedInfo().Config, want)
		standings = append(standings, Standing{
			Stream: want.Name, Replicas: mended.Replicas, Differences: differences,
			Trouble: trouble(stream.CachedInfo().Cluster), mended: mended,
		})
	}
	return standings, nil
}

func trouble(cluster *jetstream.ClusterInfo) string {
	if cluster == nil || len(cluster.Replicas) == 0 {
		return ""
	}
	if cluster.Leader == "" {
		return "it has no leader"
	}
	for _, peer := range cluster.Replicas {
		if peer.Offline {
			return "its copy on server " + peer.Name + " is offline"
		}
	}
	return ""
}

// Mend creates a stream that is missing, or makes the changes whose remedy is Update.
func (b *Bus) Mend(ctx context.Context, s Standing) (err error) {
	switch {
	case s.Missing:
		err = b.create(ctx, s.mended)
	case s.Has(Update):
		_, err = b.JS.UpdateStream(ctx, s.mended)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.Stream, err)
	}
	return nil
}

// Projects lists those that have an object store.
func (b *Bus) Projects(ctx context.Context) ([]string, error) {
	names, err := b.streamNames(ctx)
	return projectsAmong(names), err
}

// Restoring reports whether a restore has begun and not finished.
func (b *Bus) Restoring(ctx context.Context) (bool, error) {
	names, err := b.streamNames(ctx)
	return names[StreamRestore], err
}

func projectsAmong(streams map[string]bool) (projects []string) {
	for _, name := range slices.Sorted(maps.Keys(streams)) {
		if project, ok := strings.CutPrefix(name, objectStorePrefix); ok {
			projects = append(projects, project)
		}
	}
	return projects
}

func (b *Bus) streamNames(ctx context.Context) (map[string]bool, error) {
	lister, names := b.JS.StreamNames(ctx), map[string]bool{}
	for name := range lister.Name() {
		names[name] = true
	}
	return names, cmp.Or(lister.Err(), ctx.Err())
}

// Difference is a setting that is not as Belay would make it.
type Difference struct {
	Setting string `json:"setting"`
	Has     string `json:"has"`
	Wants   string `json:"wants"`
	Remedy  Remedy `json:"remedy"`
}

// Remedy is what to do about a difference.
type Remedy string

const (
	// Update is for a setting that the guarantees rest on, or for too few replicas.
	Update Remedy = "update"
	// Keep is for an operator's choice that does no harm.
	Keep Remedy = "keep"
	// Lift is for an operator's limit under which the server drops what Belay has accepted.
	Lift Remedy = "lift"
	// Recreate is for a setting that the server cannot change in place.
	Recreate Remedy = "recreate"
)

// compare returns has with the updates made, and every difference.
func compare(has, want jetstream.StreamConfig) (jetstream.StreamConfig, []Difference) {
	var found []Difference
	// Dead letters alone may be dropped.
	lossy := Lift
	if want.Name == contracts.StreamDead {
		lossy = Keep
	}
	perSubject := Lift
	switch {
	case want.MaxMsgsPerSubject == 1:
		perSubject = Update
	case want.MaxMsgsPerSubject > 1 && has.MaxMsgsPerSubject > 0, lossy == Keep:
		perSubject = Keep
	case want.MaxMsgsPerSubject > 1:
		perSubject = Update
	}
	replicas := Update
	if has.Replicas > want.Replicas {
		replicas = Keep
	}
	slices.Sort(has.Subjects)
	slices.Sort(want.Subjects)

	note(&found, "num_replicas", replicas, &has.Replicas, want.Replicas)
	note(&found, "storage", Recreate, &has.Storage, want.Storage)
	note(&found, "retention", Recreate, &has.Retention, want.Retention)
	note(&found, "sealed", Recreate, &has.Sealed, want.Sealed)
	note(&found, "deny_purge", Recreate, &has.DenyPurge, want.DenyPurge)
	note(&found, "subjects", Update, &has.Subjects, want.Subjects)
	note(&found, "subject_transform", Update, &has.SubjectTransform, want.SubjectTransform)
	note(&found, "republish", Update, &has.RePublish, want.RePublish)
	note(&found, "no_ack", Update, &has.NoAck, want.NoAck)
	note(&found, "discard", Update, &has.Discard, want.Discard)
	note(&found, "discard_new_per_subject", Update, &has.DiscardNewPerSubject, want.DiscardNewPerSubject)
	note(&found, "max_msgs_per_subject", perSubject, &has.MaxMsgsPerSubject, want.MaxMsgsPerSubject)
	note(&found, "max_age", lossy, &has.MaxAge, want.MaxAge)
	note(&found, "max_bytes", Keep, &has.MaxBytes, want.MaxBytes)
	note(&found, "max_msgs", Keep, &has.MaxMsgs, want.MaxMsgs)
	note(&found, "max_msg_size", Keep, &has.MaxMsgSize, want.MaxMsgSize)
	// The rest matter only where Belay asks for them.
	if want.Duplicates > 0 {
		note(&found, "duplicate_window", Update, &has.Duplicates, want.Duplicates)
	}
	if want.AllowRollup {
		note(&found, "allow_rollup_hdrs", Update, &has.AllowRollup, true)
	}
	if want.AllowMsgTTL {
		note(&found, "allow_msg_ttl", Update, &has.AllowMsgTTL, true)
		note(&found, "subject_delete_marker_ttl", Update, &has.SubjectDeleteMarkerTTL, want.SubjectDeleteMarkerTTL)
	}
	return has, found
}

// note records a setting if it differs, and changes it if that is the remedy.
func note[T any](found *[]Difference, setting string, remedy Remedy, has *T, want T) {
	if spell(*has) == spell(want) {
		return
	}
	*found = append(*found, Difference{Setting: setting, Has: spell(*has), Wants: spell(want), Remedy: remedy})
	if remedy == Update {
		*has = want
	}
}

// spell gives a setting one text for each meaning. The server stores "no limit" as -1.
func spell(setting any) string {
	text := fmt.Sprint(setting)
	switch v := setting.(type) {
	case []string:
		return strings.Join(v, ",")
	case *jetstream.SubjectTransformConfig:
		if v != nil {
			return v.Source + " to " + v.Destination
		}
	case *jetstream.RePublish:
		if v != nil && v.HeadersOnly {
			return v.Source + " to " + v.Destination + ", headers only"
		} else if v != nil {
			return v.Source + " to " + v.Destination
		}
	case int32, int64, time.Duration:
		if text != "-1" && text != "0" && text != "0s" {
			return text
		}
	default:
		return text
	}
	return "none"
}
