package bus

import "context"

// Entry is what a bucket has for a key. One that was removed has a Version, and no Value.
type Entry[T any] struct {
	Key     string
	Version uint64
	Value   *T
}

// Entries returns those of the keys that match any of the subject filters.
func (k Bucket[T]) Entries(ctx context.Context, filters ...string) (entries []Entry[T], err error) {
	for _, filter := range filters {
		err := k.bus.Each(ctx, bucketStream(k.name), k.subject(filter), func(stored *Stored) {
			key, value := k.entry(stored)
			entries = append(entries, Entry[T]{key, stored.version(), value})
		})
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// Each visits the messages of a stream that match filter.
func (b *Bus) Each(ctx context.Context, stream, filter string, visit func(*Stored)) error {
	for after := uint64(0); ; {
		stored, err := b.Next(ctx, stream, filter, after)
		if stored == nil || err != nil {
			return err
		}
		visit(stored)
		after = stored.Sequence
	}
}
