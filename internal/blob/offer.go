package blob

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// Grace is how long an object is kept though nothing refers to it.
const Grace = 24 * time.Hour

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
	copiedByFork   = regexp.MustCompile(`^[\w-]+/(checkpoints/[0-9a-f]{40,64}|transcripts/[\w-]+\.\d+(\.x\d+)?)$`)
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

// Offer is Put for an attachment. That is swept unless a message names it within Grace
// of the latest offer. It goes on while admit, which is told how many bytes are left, has no objection.
func Offer(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte, admit func(left int) error) (contracts.Blob, error) {
	content := &admitted{content: bytes.NewReader(data), admit: admit}
	return put(ctx, js, ref, data, content, map[string]string{offered: "true"}, func(map[string]string) bool { return true })
}

func put(ctx context.Context, js jetstream.JetStream, ref contracts.Ref, data []byte, content io.Reader, marks map[string]string, change remark) (contracts.Blob, error) {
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

// remark may change an object's marks, and reports whether to store its description again.
type remark func(marks map[string]string) bool

// renew starts an object's Grace anew. It and the sweep each add a description only after
// the one that they have read, so one of the two finds what the other has done.
func (b bucket) renew(ctx context.Context, object string, change remark) (*jetstream.ObjectInfo, error) {
	for {
		info, stored, err := b.current(ctx, object)
		if err != nil {
			return nil, err
		}
		marks := map[string]string{}
		if maps.Copy(marks, info.Metadata); !change(marks) {
			return info, nil
		}
		info.Metadata = marks
		if _, err := b.describe(ctx, info, jetstream.WithExpectLastSequencePerSubject(stored.Sequence)); !bus.IsConflict(err) {
			return info, err
		}
	}
}

// Copies is where a fork puts what it begins with. Until its thread exists, that can be swept.
type Copies struct{ Checkpoints }

// justCopied is short, as a checkpoint also stands for the 200 before it, each of which can
// have been that much older when the next was copied.
const justCopied = Grace / 480

// Holds reports whether an object is stored, and so lately that no sweep can take it.
func (c Copies) Holds(ctx context.Context, object string) (bool, error) {
	_, stored, err := bucketOf(c.JS, c.Ref.Project).current(ctx, object)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil && time.Since(stored.Time) < justCopied, err
}

// Has is Holds for a checkpoint.
func (c Copies) Has(ctx context.Context, commit string) (bool, error) {
	return c.Holds(ctx, contracts.CheckpointObject(c.Ref.Thread, commit))
}
