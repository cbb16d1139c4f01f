// Package blob keeps a project's attachments, large outputs and checkpoints in its object store.
package blob

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
)

// ErrNotFound is returned for an object that the project does not have.
var ErrNotFound = jetstream.ErrObjectNotFound

// ErrChanged is returned by a read that finds a part of its object gone.
var ErrChanged = errors.New("was removed or replaced while it was read")

// slowLink is the least speed that an upload is allowed, in bytes a second.
const slowLink = 256 << 10

// Put stores data for a thread. The object's name follows from the content, so
// storing it again changes nothing.
func Put(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte) (contracts.Blob, error) {
	blob := contracts.Blob{Object: fmt.Sprintf("%s/%x", ref.Thread, sha256.Sum256(data)), Size: len(data)}
	_, err := Size(ctx, js, ref.Project, blob.Object)
	if errors.Is(err, ErrNotFound) {
		// A lost answer must leave the caller time for another try.
		ctx, cancel := context.WithTimeout(ctx, 2*bus.Timeout+time.Duration(len(data))*time.Second/slowLink)
		defer cancel()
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
	b := bucketOf(js, ref.Project)
	names, err := List(ctx, js, ref.Project)
	for _, name := range names {
		if !strings.HasPrefix(name, ref.Thread+"/") {
			continue
		}
		// The library's Delete would leave a description behind for good.
		info, err := b.info(ctx, name)
		if err == nil {
			err = b.Withdraw(ctx, b.stream(), b.chunks(info))
		}
		if err == nil || errors.Is(err, ErrNotFound) {
			err = b.Withdraw(ctx, b.stream(), b.description(name))
		}
		if err != nil {
			return err
		}
	}
	if err != nil {
		return err
	}
	return b.eraseUnfinished(ctx, tagOf(ref.Thread))
}

func (b bucket) eraseUnfinished(ctx context.Context, tag string) error {
	prefix := b.chunks(new(jetstream.ObjectInfo))
	subjects, err := b.Subjects(ctx, b.stream(), prefix+">")
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	for _, subject := range subjects {
		if err == nil && strings.HasPrefix(subject, prefix+tag) {
			err = b.Withdraw(ctx, b.stream(), subject)
		}
	}
	return err
}
