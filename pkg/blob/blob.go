// Package blob keeps a project's attachments and large outputs in its object store.
package blob

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// ErrNotFound is returned for an object that the project does not have.
var ErrNotFound = jetstream.ErrObjectNotFound

// Put stores data for a thread. The object's name follows from the content, so
// storing it again changes nothing.
func Put(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte) (contracts.Blob, error) {
	blob := contracts.Blob{Object: fmt.Sprintf("%s/%x", ref.Thread, sha256.Sum256(data)), Size: len(data)}
	store, err := js.ObjectStore(ctx, contracts.BlobBucket(ref.Project))
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		store, err = create(ctx, js, ref.Project)
	}
	if err != nil {
		return blob, err
	}
	if _, err = store.GetInfo(ctx, blob.Object); errors.Is(err, ErrNotFound) {
		_, err = store.Put(ctx, jetstream.ObjectMeta{Name: blob.Object}, bytes.NewReader(data))
	}
	return blob, err
}

// create makes a project's store as durable as the journals are.
func create(ctx context.Context, js jetstream.JetStream, project string) (jetstream.ObjectStore, error) {
	journals, err := js.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return nil, err
	}
	return js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{
		Bucket:      contracts.BlobBucket(project),
		Description: "Attachments and large outputs",
		Replicas:    journals.CachedInfo().Config.Replicas,
	})
}

// Size returns the size of an object.
func Size(ctx context.Context, js jetstream.JetStream, project, object string) (uint64, error) {
	store, err := open(ctx, js, project)
	if err != nil {
		return 0, err
	}
	info, err := store.GetInfo(ctx, object)
	if err != nil {
		return 0, err
	}
	return info.Size, nil
}

// Open reads an object.
func Open(ctx context.Context, js jetstream.JetStream, project, object string) (io.ReadCloser, error) {
	store, err := open(ctx, js, project)
	if err != nil {
		return nil, err
	}
	return store.Get(ctx, object)
}

func open(ctx context.Context, js jetstream.JetStream, project string) (jetstream.ObjectStore, error) {
	store, err := js.ObjectStore(ctx, contracts.BlobBucket(project))
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		return nil, ErrNotFound
	}
	return store, err
}
