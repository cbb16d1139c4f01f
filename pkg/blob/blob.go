// Package blob keeps a project's attachments, large outputs and checkpoints in its object store.
// Reads and writes outlast a short absence of NATS, so callers need not repeat them.
package blob

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
)

// ErrNotFound is returned for an object that the project does not have.
var ErrNotFound = jetstream.ErrObjectNotFound

// ErrChanged is returned by a read that finds a part of its object gone.
var ErrChanged = errors.New("was removed or replaced while it was read")

// Put stores data for a thread. The object's name follows from the content, so
// storing it again changes nothing.
func Put(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte) (contracts.Blob, error) {
	blob := contracts.Blob{Object: fmt.Sprintf("%s/%x", ref.Thread, sha256.Sum256(data)), Size: len(data)}
	_, err := Size(ctx, js, ref.Project, blob.Object)
	if errors.Is(err, ErrNotFound) {
		err = Write(ctx, js, ref, blob.Object, bytes.NewReader(data))
	}
	return blob, err
}

// List names a project's objects.
func List(ctx context.Context, js jetstream.JetStream, project string) (names []string, err error) {
	b := bucketOf(js, project)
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

// Erase removes every object whose name starts with the thread's and a slash.
func Erase(ctx context.Context, js jetstream.JetStream, ref contracts.Ref) error {
	b, tag := bucketOf(js, ref.Project), tagOf(ref.Thread)
	names, err := List(ctx, js, ref.Project)
	for _, name := range names {
		if err == nil && strings.HasPrefix(name, ref.Thread+"/") {
			err = b.forget(ctx, name, tag)
		}
	}
	if err != nil {
		return err
	}
	return b.eraseChunks(ctx, tag)
}

// forget removes an object's description, which the library's Delete would leave for
// good. If another program stored it, its chunks have no tag, and must go first.
func (b bucket) forget(ctx context.Context, object, tag string) error {
	info, err := b.info(ctx, object)
	if err == nil && !strings.HasPrefix(info.NUID, tag) {
		err = b.Purge(ctx, b.stream(), b.chunks(info))
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	return b.Purge(ctx, b.stream(), b.description(object))
}

func (b bucket) eraseChunks(ctx context.Context, tag string) error {
	prefix := b.chunks(new(jetstream.ObjectInfo))
	subjects, err := b.Subjects(ctx, b.stream(), prefix+">")
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	for _, subject := range subjects {
		if err == nil && strings.HasPrefix(subject, prefix+tag) {
			err = b.Purge(ctx, b.stream(), subject)
		}
	}
	return err
}
