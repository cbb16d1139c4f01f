// Package blob keeps a project's attachments, large outputs and checkpoints in its object store.
// Reads and writes outlast a short absence of NATS, so callers need not repeat them.
package blob

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"log/slog"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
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

// Size returns the size of an object.
func Size(ctx context.Context, js jetstream.JetStream, project, object string) (uint64, error) {
	info, _, err := bucketOf(js, project).current(ctx, object)
	if err != nil {
		return 0, err
	}
	return info.Size, nil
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
	return io.NopCloser(&reader{ctx: ctx, Object: o, digest: sha256.New()})
}

// Open finds an object and reads it, for as long as ctx lasts.
func Open(ctx context.Context, js jetstream.JetStream, project, object string) (io.ReadCloser, error) {
	found, err := Find(ctx, js, project, object)
	if err != nil {
		return nil, err
	}
	return found.Open(ctx), nil
}

type reader struct {
	Object
	ctx    context.Context
	digest hash.Hash

	chunk       bytes.Reader
	after, size uint64
}

func (r *reader) Read(p []byte) (int, error) {
	for r.chunk.Len() == 0 {
		if r.size >= r.info.Size {
			if jetstream.GetObjectDigestValue(r.digest) != r.info.Digest {
				return 0, fmt.Errorf("object %s: %w", r.info.Name, jetstream.ErrDigestMismatch)
			}
			return 0, io.EOF
		}
		stored, err := persist(r.ctx, func(ctx context.Context) (*bus.Stored, error) {
			return r.bucket.Next(ctx, r.bucket.stream(), r.bucket.chunks(r.info.NUID), r.after)
		})
		if err != nil {
			return 0, err
		}
		if stored == nil {
			return 0, fmt.Errorf("object %s %w", r.info.Name, ErrChanged)
		}
		r.chunk.Reset(stored.Data)
		r.digest.Write(stored.Data)
		r.after, r.size = stored.Sequence, r.size+uint64(len(stored.Data))
	}
	return r.chunk.Read(p)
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
	_, err := Size(ctx, c.JS, c.Ref.Project, contracts.CheckpointObject(c.Ref.Thread, commit))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Put stores a checkpoint's bundle.
func (c Checkpoints) Put(ctx context.Context, commit string, bundle io.Reader) error {
	return Write(ctx, c.JS, c.Ref, contracts.CheckpointObject(c.Ref.Thread, commit), bundle)
}
