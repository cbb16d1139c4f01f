package blob

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/times"
)

const chunkSize = 256 << 10

// threadTag starts the ids of a thread's uploads. The chunks of one that was cut off
// have no description, and only by this can Erase find them.
func threadTag(object string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(threadOf(object))))
}

// objectTag starts the ids of the uploads under one name, as threadTag does for a thread.
func objectTag(object string) string {
	return fmt.Sprintf("%s%.8x", threadTag(object), sha256.Sum256([]byte(object)))
}

// Write stores an object under a name of the caller's choice.
func Write(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, object string, content io.Reader) error {
	return write(ctx, js, ref, jetstream.ObjectMeta{Name: object}, content)
}

func write(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, object jetstream.ObjectMeta, content io.Reader) error {
	b := bucketOf(js, ref.Project)
	err := persist(ctx, func(ctx context.Context) error {
		_, err := js.Stream(ctx, b.stream())
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return order(ctx, js, ref)
		}
		return err
	})
	if err != nil {
		return err
	}
	info := &jetstream.ObjectInfo{ObjectMeta: object, Bucket: b.name, NUID: objectTag(object.Name) + rand.Text()}
	began := time.Now().Round(0) // The monotonic clock stands still while a machine sleeps.
	err = b.writeChunks(ctx, info, content)
	if err == nil && time.Since(began) > Grace/2 {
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
func (b bucket) describe(ctx context.Context, info *jetstream.ObjectInfo, opts ...jetstream.PublishOpt) (uint64, error) {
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
	_ = b.Shred(ctx, b.stream(), b.chunks(info))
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
		if _, err := b.store(ctx, &nats.Msg{Subject: b.chunks(info), Header: id, Data: chunk}); err != nil {
			return err
		}
		digest.Write(chunk)
		info.Size, info.Chunks = info.Size+uint64(len(chunk)), info.Chunks+1
	}
}

func (b bucket) store(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (seq uint64, err error) {
	err = persist(ctx, func(ctx context.Context) (err error) {
		seq, err = b.Publish(ctx, msg, opts...)
		return err
	})
	return seq, err
}

// order has dispatch create the store, which few others may.
func order(ctx context.Context, js jetstream.JetStream, ref contracts.Ref) error {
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
