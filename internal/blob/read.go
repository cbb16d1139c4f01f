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

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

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

func (b bucket) chunks(info *jetstream.ObjectInfo) string { return "$O." + b.name + ".C." + info.NUID }

// current returns an object's description, and the message that has it.
func (b bucket) current(ctx context.Context, object string) (*jetstream.ObjectInfo, *bus.Stored, error) {
	var stored *bus.Stored
	err := persist(ctx, func(ctx context.Context) (err error) {
		stored, err = b.Last(ctx, b.stream(), b.description(object))
		return err
	})
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil, err
	}
	// A link could lead to another project's store.
	info := new(jetstream.ObjectInfo)
	if stored == nil || json.Unmarshal(stored.Data, info) != nil || info.Deleted || info.Opts != nil && info.Opts.Link != nil ||
		contracts.CheckName("object", info.NUID) != nil {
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
		var stored *bus.Stored
		err := persist(r.ctx, func(ctx context.Context) (err error) {
			stored, err = r.bucket.Next(ctx, r.bucket.stream(), r.bucket.chunks(r.info), r.after)
			return err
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
