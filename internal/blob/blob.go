// Package blob keeps a project's attachments, large outputs, checkpoints and sessions in its object store.
// Reads and writes outlast a short absence of NATS, so callers need not repeat them.
package blob

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/chunks"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

// ErrNotFound is returned for an object that the project does not have.
var ErrNotFound = jetstream.ErrObjectNotFound

// ErrChanged is returned by a read that finds a part of its object gone.
var ErrChanged = errors.New("was removed or replaced while it was read")

// List names a project's objects.
func List(ctx context.Context, js jetstream.JetStream, project string) ([]string, error) {
	return bucketOf(js, project).list(ctx)
}

func (b bucket) list(ctx context.Context) (names []string, err error) {
	subjects, err := b.Subjects(ctx, b.stream(), b.descriptions()+">")
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	for _, subject := range subjects {
		if name, err := base64.URLEncoding.DecodeString(strings.TrimPrefix(subject, b.descriptions())); err == nil {
			names = append(names, string(name))
		}
	}
	return names, err
}

// bucket reads an object store's stream itself. The client library would ask any
// replica, however far behind, and make a consumer, which a project's users may not.
type bucket struct {
	*bus.Bus
	name string
}

func bucketOf(js jetstream.JetStream, project string) bucket {
	return bucket{bus.Over(js), contracts.BlobBucket(project)}
}

func (b bucket) stream() string { return "OBJ_" + b.name }

func (b bucket) descriptions() string { return "$O." + b.name + ".M." }

func (b bucket) description(object string) string {
	return b.descriptions() + base64.URLEncoding.EncodeToString([]byte(object))
}

func (b bucket) chunks(upload string) string { return "$O." + b.name + ".C." + upload }

// current returns an object's description, and the message that has it.
func (b bucket) current(ctx context.Context, object string) (*jetstream.ObjectInfo, *bus.Stored, error) {
	stored, err := persist(ctx, func(ctx context.Context) (*bus.Stored, error) {
		return b.Last(ctx, b.stream(), b.description(object))
	})
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil, err
	}
	// A link could lead to another project's store.
	info := new(jetstream.ObjectInfo)
	if stored == nil || json.Unmarshal(stored.Data, info) != nil || info.Deleted ||
		info.Opts != nil && info.Opts.Link != nil || contracts.CheckName("object", info.NUID) != nil {
		return nil, nil, ErrNotFound
	}
	return info, stored, nil
}

// Object is one that has been found.
type Object struct {
	bucket bucket
	info   *jetstream.ObjectInfo
}

// Find looks an object up.
func Find(ctx context.Context, js jetstream.JetStream, project, object string) (Object, error) {
	b := bucketOf(js, project)
	info, _, err := b.current(ctx, object)
	return Object{b, info}, err
}

// Open reads the object, for as long as ctx lasts.
func (o Object) Open(ctx context.Context) io.ReadCloser {
	b, info, digest := o.bucket, o.info, sha256.New()
	var after, size uint64
	return io.NopCloser(chunks.Reader(func() ([]byte, error) {
		if size >= info.Size {
			if jetstream.GetObjectDigestValue(digest) != info.Digest {
				return nil, fmt.Errorf("object %s: %w", info.Name, jetstream.ErrDigestMismatch)
			}
			return nil, io.EOF
		}
		stored, err := persist(ctx, func(ctx context.Context) (*bus.Stored, error) {
			return b.Next(ctx, b.stream(), b.chunks(info.NUID), after)
		})
		if stored == nil || err != nil {
			return nil, cmp.Or(err, fmt.Errorf("object %s %w", info.Name, ErrChanged))
		}
		digest.Write(stored.Data)
		after, size = stored.Sequence, size+uint64(len(stored.Data))
		return stored.Data, nil
	}))
}

// Open finds an object and reads it, for as long as ctx lasts.
func Open(ctx context.Context, js jetstream.JetStream, project, object string) (io.ReadCloser, error) {
	found, err := Find(ctx, js, project, object)
	if err != nil {
		return nil, err
	}
	return found.Open(ctx), nil
}

// persist repeats a request until it is answered, as an answer that is lost with a server never
// comes. An object of any size is many requests, so a transfer fails only if one stands still.
func persist[T any](ctx context.Context, request func(context.Context) (T, error)) (answer T, err error) {
	ctx, cancel := awake.WithTimeout(ctx, times.TransferStall)
	defer cancel()
	err = retry.Do(ctx, slog.New(slog.DiscardHandler), "", func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, times.Exchange)
		defer cancel()
		if answer, err = request(ctx); err != nil && !bus.IsUnanswered(err) {
			return retry.Permanent(err)
		}
		return err
	})
	return answer, err
}

// Checkpoints is a family's checkpoint.Store in the object store.
type Checkpoints struct {
	JS  jetstream.JetStream
	Ref contracts.Ref
}

// Open reads a checkpoint's bundle.
func (c Checkpoints) Open(ctx context.Context, commit string) (io.ReadCloser, error) {
	return Open(ctx, c.JS, c.Ref.Project, contracts.CheckpointObject(c.Ref.Thread, commit))
}

// Has reports whether a checkpoint is stored.
func (c Checkpoints) Has(ctx context.Context, commit string) (bool, error) {
	_, err := Find(ctx, c.JS, c.Ref.Project, contracts.CheckpointObject(c.Ref.Thread, commit))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Put stores a checkpoint's bundle.
func (c Checkpoints) Put(ctx context.Context, commit string, bundle io.Reader) error {
	return Write(ctx, c.JS, c.Ref, contracts.CheckpointObject(c.Ref.Thread, commit), bundle)
}

const chunkSize = 256 << 10

// threadTag starts the ids of a thread's uploads. The chunks of one that was cut off
// have no description, and only by this can Erase find them.
func threadTag(object string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(threadOf(object))))
}

// objectTag starts the ids of the uploads under one name, as threadTag does for a thread. A
// thread's sessions share one, as the name of one that was cut off is known to no one.
func objectTag(object string) string {
	if sessions := contracts.SessionObject(threadOf(object), ""); strings.HasPrefix(object, sessions) {
		object = sessions
	}
	return fmt.Sprintf("%s%.8x", threadTag(object), sha256.Sum256([]byte(object)))
}

// Write stores an object under a name of the caller's choice.
func Write(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, object string, content io.Reader) error {
	return write(ctx, js, ref, jetstream.ObjectMeta{Name: object}, content)
}

func write(
	ctx context.Context, js jetstream.JetStream, ref contracts.Ref, object jetstream.ObjectMeta, content io.Reader,
) error {
	b := bucketOf(js, ref.Project)
	_, err := persist(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := js.Stream(ctx, b.stream())
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			err = askForStore(ctx, js, ref)
		}
		return stream, err
	})
	if err != nil {
		return err
	}
	info := &jetstream.ObjectInfo{ObjectMeta: object, Bucket: b.name, NUID: objectTag(object.Name) + rand.Text()}
	began := time.Now().Round(0) // The monotonic clock stands still while a machine sleeps.
	err = b.writeChunks(ctx, info, content)
	if err == nil && time.Since(began) > times.LongestUpload {
		err = errors.New("the upload stood still for so long that its first parts may have been swept: try again")
	}
	if err != nil {
		b.takeBack(ctx, info)
		return err
	}
	_, err = b.describe(ctx, info)
	return err
}

// describe stores a description, and returns its sequence. The library would roll up the
// earlier ones, which leaves them in their files for good.
func (b bucket) describe(
	ctx context.Context, info *jetstream.ObjectInfo, opts ...jetstream.PublishOpt,
) (uint64, error) {
	description, err := json.Marshal(info)
	if err != nil {
		return 0, err
	}
	return b.store(ctx, &nats.Msg{Subject: b.description(info.Name), Data: description}, opts...)
}

// takeBack removes the chunks of an upload that failed. Those that it leaves are swept.
func (b bucket) takeBack(ctx context.Context, info *jetstream.ObjectInfo) {
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), times.Exchange/5)
		defer cancel()
	}
	_ = b.Shred(ctx, b.stream(), b.chunks(info.NUID))
}

func (b bucket) writeChunks(ctx context.Context, info *jetstream.ObjectInfo, content io.Reader) error {
	digest := sha256.New()
	for {
		chunk, err := io.ReadAll(io.LimitReader(content, chunkSize))
		if len(chunk) == 0 || err != nil {
			info.Digest = jetstream.GetObjectDigestValue(digest)
			return err
		}
		// By the id, the stream drops the repeat of a chunk whose answer was lost.
		id := nats.Header{jetstream.MsgIDHeader: {fmt.Sprintf("%s.%d", info.NUID, info.Chunks)}}
		if _, err := b.store(ctx, &nats.Msg{Subject: b.chunks(info.NUID), Header: id, Data: chunk}); err != nil {
			return err
		}
		digest.Write(chunk)
		info.Size, info.Chunks = info.Size+uint64(len(chunk)), info.Chunks+1
	}
}

func (b bucket) store(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (seq uint64, err error) {
	return persist(ctx, func(ctx context.Context) (uint64, error) { return b.Publish(ctx, msg, opts...) })
}

// askForStore has dispatch create the store, which few others may.
func askForStore(ctx context.Context, js jetstream.JetStream, ref contracts.Ref) error {
	var refusal contracts.Receipt
	switch answer, err := js.Conn().RequestWithContext(ctx, contracts.APISubject(ref, contracts.VerbStore), nil); {
	case errors.Is(err, nats.ErrNoResponders):
		return Create(ctx, js, ref.Project)
	case err != nil:
		return fmt.Errorf("create the object store %s: %w: check that dispatch runs", contracts.BlobBucket(ref.Project), err)
	case contracts.Unmarshal(answer.Data, &refusal) != nil:
		return nil //nolint:nilerr // The write will show whether it is there.
	}
	return refusal.Err()
}

// Create makes a project's store as durable as the journals are.
func Create(ctx context.Context, js jetstream.JetStream, project string) error {
	journals, err := js.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return err
	}
	_, err = js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{
		Bucket:      contracts.BlobBucket(project),
		Description: "Attachments, large outputs and checkpoints",
		Replicas:    journals.CachedInfo().Config.Replicas,
	})
	return err
}

// The marks that a description's metadata can have for the sweep.
const (
	// offered is an attachment, which is needed only if a message of its thread names it.
	offered = "belay-offered"
	// shared has been named by a message to another thread than its own.
	shared = "belay-shared"
)

// The names that Belay gives. An object with another is its owner's to remove.
var (
	namedByContent = regexp.MustCompile(`^[\w-]+/[0-9a-f]{64}$`)
	copiedByFork   = regexp.MustCompile(
		`^[\w-]+/((checkpoints|sessions)/[0-9a-f]{40,64}|transcripts/[\w-]+\.\d+(\.x\d+)?)$`)
)

func threadOf(object string) string {
	thread, _, _ := strings.Cut(object, "/")
	return thread
}

// Put stores data for a thread that exists, for as long as it does. The object's name
// follows from the content, so storing it again takes no more room.
func Put(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte) (contracts.Blob, error) {
	return put(ctx, js, ref, data, bytes.NewReader(data), nil, func(marks map[string]string) bool {
		_, was := marks[offered]
		delete(marks, offered)
		return was
	})
}

// Offer is Put for an attachment. That is swept unless a message names it within
// times.ObjectGrace of the latest offer. It goes on while admit, which is told how many bytes
// are left, has no objection.
func Offer(
	ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte, admit func(left int) error,
) (contracts.Blob, error) {
	content := &admitted{content: bytes.NewReader(data), admit: admit}
	always := func(map[string]string) bool { return true }
	return put(ctx, js, ref, data, content, map[string]string{offered: "true"}, always)
}

func put(
	ctx context.Context, js jetstream.JetStream, ref contracts.Ref,
	data []byte, content io.Reader, marks map[string]string, change markChange,
) (contracts.Blob, error) {
	blob := contracts.Blob{Object: fmt.Sprintf("%s/%x", ref.Thread, sha256.Sum256(data)), Size: len(data)}
	_, err := bucketOf(js, ref.Project).renew(ctx, blob.Object, change)
	if errors.Is(err, ErrNotFound) {
		err = write(ctx, js, ref, jetstream.ObjectMeta{Name: blob.Object, Metadata: marks}, content)
	}
	return blob, err
}

// Claim returns the size of an object that a message to a thread is about to name. No
// sweep that is under way will then remove it.
func Claim(ctx context.Context, js jetstream.JetStream, to contracts.Ref, object string) (size uint64, err error) {
	info, err := bucketOf(js, to.Project).renew(ctx, object, func(marks map[string]string) bool {
		if marks[shared] != "" || !namedByContent.MatchString(object) && !copiedByFork.MatchString(object) {
			return false
		}
		if threadOf(object) != to.Thread {
			marks[shared] = "true"
		}
		return true
	})
	if err != nil {
		return 0, err
	}
	return info.Size, nil
}

// markChange may change an object's marks, and reports whether to store its description again.
type markChange func(marks map[string]string) bool

// renew starts an object's grace anew. It and the sweep each add a description only after
// the one that they have read, so one of the two finds what the other has done.
func (b bucket) renew(ctx context.Context, object string, change markChange) (*jetstream.ObjectInfo, error) {
	for {
		info, stored, err := b.current(ctx, object)
		if err != nil {
			return nil, err
		}
		marks := map[string]string{}
		maps.Copy(marks, info.Metadata)
		if !change(marks) {
			return info, nil
		}
		info.Metadata = marks
		_, err = b.describe(ctx, info, jetstream.WithExpectLastSequencePerSubject(stored.Sequence))
		if !bus.IsConflict(err) {
			return info, err
		}
	}
}

// Copies is where a fork puts what it begins with. Until its thread exists, that can be swept.
type Copies struct{ Checkpoints }

// Holds reports whether an object is stored, and so lately that no sweep can take it.
func (c Copies) Holds(ctx context.Context, object string) (bool, error) {
	_, stored, err := bucketOf(c.JS, c.Ref.Project).current(ctx, object)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil && time.Since(stored.Time) < times.FreshCopy, err
}

// Has is Holds for a checkpoint.
func (c Copies) Has(ctx context.Context, commit string) (bool, error) {
	return c.Holds(ctx, contracts.CheckpointObject(c.Ref.Thread, commit))
}

// admitEvery is how many bytes an upload stores on one admission. Uploads that run
// side by side can each pass a limit by that much.
const admitEvery = 2 * chunkSize

// admitted is content that asks whether it may go on, with the size of what is left.
type admitted struct {
	content *bytes.Reader
	admit   func(left int) error
	allowed int
}

func (a *admitted) Read(p []byte) (int, error) {
	if a.allowed <= 0 && a.content.Len() > 0 {
		if err := a.admit(a.content.Len()); err != nil {
			return 0, err
		}
		a.allowed = admitEvery
	}
	n, err := a.content.Read(p)
	a.allowed -= n
	return n, err
}
