package blob

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// Erase shreds every object whose name starts with the thread's and a slash, and what
// the thread's uploads left when they were cut off.
func Erase(ctx context.Context, js jetstream.JetStream, ref contracts.Ref) error {
	names, err := List(ctx, js, ref.Project)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, ref.Thread+"/") })
	return bucketOf(js, ref.Project).shred(ctx, threadTag(ref.Thread), names...)
}

// Remove shreds an object, if it is there, and the earlier uploads under its name.
func Remove(ctx context.Context, js jetstream.JetStream, project, object string) error {
	return bucketOf(js, project).shred(ctx, objectTag(object), object)
}

// shred removes objects, and the uploads whose ids start with tag. It can be repeated
// after a failure at any point.
func (b bucket) shred(ctx context.Context, tag string, objects ...string) error {
	// They are listed first, which spares an upload that begins because its object has gone.
	prefix := b.chunks(new(jetstream.ObjectInfo))
	uploads, err := b.Subjects(ctx, b.stream(), prefix+"*")
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	tagged := func(id string) bool { return strings.HasPrefix(id, tag) }
	for _, object := range objects {
		var last *bus.Stored
		if err == nil {
			last, err = b.Last(ctx, b.stream(), b.description(object))
		}
		if last != nil && err == nil {
			err = b.forget(ctx, object, last.Sequence, tagged)
		}
	}
	for _, subject := range uploads {
		if err == nil && tagged(subject[len(prefix):]) {
			err = b.Shred(ctx, b.stream(), subject)
		}
	}
	return err
}

// forget shreds an object's descriptions up to the sequence last, each after its chunks,
// which could not be found without it. It leaves the uploads that found, if not nil, picks.
func (b bucket) forget(ctx context.Context, object string, last uint64, found func(id string) bool) error {
	for after := uint64(0); after < last; {
		stored, err := b.Next(ctx, b.stream(), b.description(object), after)
		if stored == nil || stored.Sequence > last || err != nil {
			return err
		}
		info := new(jetstream.ObjectInfo)
		if json.Unmarshal(stored.Data, info) == nil && contracts.CheckName("object", info.NUID) == nil && (found == nil || !found(info.NUID)) {
			if err := b.Shred(ctx, b.stream(), b.chunks(info)); err != nil {
				return err
			}
		}
		if err := b.ShredMsg(ctx, b.stream(), stored.Sequence); err != nil {
			return err
		}
		after = stored.Sequence
	}
	return nil
}
