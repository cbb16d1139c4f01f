// Package bus is the services' view of NATS: the streams and buckets, and the
// few ways of using them that are safe on a replicated server.
//
// A [Bus] publishes, reads and removes single messages, and reads through
// consumers (consume.go). A [Bucket] is a key-value bucket with versioned writes. The streams
// that Belay needs are in topology.go. A [Gauge] knows how full the store is, and [Bus.Probe]
// whether it takes writes (health.go).
package bus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// Bus is a connection to a server that has Belay's streams and buckets.
type Bus struct {
	Conn *nats.Conn
	JS   jetstream.JetStream
	log  *slog.Logger

	// damaged has, by subject, the sequence of the last damaged value that was logged.
	damaged   sync.Map
	shredding *semaphore.Weighted
}

// Open waits for JetStream, and creates the streams and buckets that are
// missing. It leaves existing ones as they are.
func Open(ctx context.Context, conn *nats.Conn, replicas int, log *slog.Logger) (*Bus, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	b := Over(js)
	b.log = log
	err = retry.Do(ctx, log, "reach JetStream", func() error {
		err := b.createMissing(ctx, replicas)
		const badRequest, replicasNeedCluster = 400, 10074
		switch refused, ok := errors.AsType[*jetstream.APIError](err); {
		case ok && refused.ErrorCode == replicasNeedCluster:
			return retry.Permanent(fmt.Errorf("%w: set nats.replicas to 1, or use a cluster", err))
		case ok && refused.Code == badRequest && conn.ConnectedClusterName() == "":
			return retry.Permanent(err)
		case errors.Is(err, context.DeadlineExceeded) && errors.Is(conn.LastError(), nats.ErrPermissionViolation):
			return errors.New("streams are missing, which this user may not create: " +
				"run `belay admin init`, or start dispatch")
		case errors.Is(err, nats.ErrNoResponders):
			return fmt.Errorf("%w: is JetStream enabled? Start nats-server with -js", err)
		}
		return err
	})
	return b, err
}

// Over returns a Bus for a client, which creates nothing and logs nothing.
func Over(js jetstream.JetStream) *Bus {
	return &Bus{Conn: js.Conn(), JS: js, log: slog.New(slog.DiscardHandler), shredding: semaphore.NewWeighted(1)}
}

// Message encodes v as the services do.
func Message(subject string, v any) (*nats.Msg, error) {
	body, err := contracts.MessagePack.Marshal(v)
	return &nats.Msg{Subject: subject, Header: nats.Header{}, Data: body}, err
}

// Publish stores a message, and returns its sequence. A lost answer costs times.Exchange:
// the library alone would wait until the deadline of ctx, however far off that is.
func (b *Bus) Publish(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	ack, err := b.JS.PublishMsg(ctx, msg, opts...)
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// Store puts v in the stream that listens on subject.
func (b *Bus) Store(ctx context.Context, subject string, v any) error {
	msg, err := Message(subject, v)
	if err == nil {
		_, err = b.Publish(ctx, msg)
	}
	return err
}

// Issue puts v in a stream that keeps one message for each subject, unless it is
// there already.
func (b *Bus) Issue(ctx context.Context, subject string, v any) error {
	if err := b.Store(ctx, subject, v); !IsSubjectFull(err) {
		return err
	}
	return nil
}

// Submit gives dispatch an input that does no harm if it comes twice, and returns the answer.
// If no replica of dispatch is connected, or none answers within times.Exchange, it stores the
// input in the inbox instead, and the answer is nil. Last is the last token of the subject.
func (b *Bus) Submit(
	ctx context.Context, from wire.Source, ref contracts.Ref, last string, input any,
) (*nats.Msg, error) {
	msg, err := Message(wire.DirectSubject(from, ref, last), input)
	if err != nil {
		return nil, err
	}
	answer, err := b.Insist(ctx, msg)
	// To the server, anyone who only listens is a responder too. So silence can also mean no dispatch.
	silent := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && b.Conn.IsConnected()
	if silent || errors.Is(err, nats.ErrNoResponders) {
		return nil, b.Store(ctx, wire.InboxSubject(from, ref, last), input)
	}
	return answer, err
}

// Insist repeats a request until it is answered, for times.Exchange at most. An answer to any
// of the copies counts, so a responder that is slow gets through too.
func (b *Bus) Insist(ctx context.Context, request *nats.Msg) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	// Nearly every request is answered before its first repeat, and needs no goroutine.
	var toCopy atomic.Pointer[nats.Msg]
	ask := func() {
		if answer, err := b.Conn.RequestMsgWithContext(ctx, request); err == nil {
			toCopy.Store(answer)
			cancel()
		}
	}
	repeat := time.AfterFunc(times.Repeat, func() {
		for ctx.Err() == nil {
			if b.Conn.IsConnected() { // Otherwise the copies would only fill the library's buffer.
				go ask()
			}
			_ = retry.Pause(ctx, times.Repeat) // The loop ends with ctx.
		}
	})
	defer repeat.Stop()
	answer, err := b.Conn.RequestMsgWithContext(ctx, request)
	if other := toCopy.Load(); other != nil {
		return other, nil
	}
	return answer, err
}

// Complain tells dispatch of a queue's item that cannot be read. Dispatch replaces it, so
// the item is given back, and complained of again if it is still there. Last is the last
// token of the sender's inbox subject.
func (b *Bus) Complain(ctx context.Context, item jetstream.Msg, cause error, from wire.Source, last string) {
	const again = 10 * time.Second
	b.log.Error("an item is damaged", "subject", item.Subject(), "error", cause)
	// Whatever is lost of these, the item comes back.
	ref, _ := wire.ItemOf(item.Subject())
	if ref.Check() != nil {
		_ = item.Term()
		return
	}
	header := nats.Header{wire.HeaderDamaged: {item.Subject()}}
	_, _ = b.Publish(ctx, &nats.Msg{Subject: wire.InboxSubject(from, ref, last), Header: header})
	_ = item.NakWithDelay(again)
}

// Header returns a header's first value. Senders spell the names as their HTTP
// habits have it, so case does not count.
func Header(header nats.Header, name string) string {
	for spelling, values := range header {
		if strings.EqualFold(spelling, name) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

const (
	codeAccountFull       = 10002
	codeNoLeader          = 10008
	codeServerFull        = 10023
	codeStoreFailed       = 10077
	codeDuplicateInFlight = 10158
)

// IsUnanswered reports whether err is what an election or a lost server looks like.
// The request may have been carried out all the same.
func IsUnanswered(err error) bool {
	if refused, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refused.ErrorCode == codeNoLeader || refused.ErrorCode == codeDuplicateInFlight ||
			refused.ErrorCode == codeStoreFailed && strings.Contains(refused.Description, "store is closed")
	}
	return slices.ContainsFunc([]error{
		context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, jetstream.ErrNoStreamResponse,
	}, func(silence error) bool { return errors.Is(err, silence) })
}

// IsOutage reports whether err is about NATS as a whole, and not about what was asked of it:
// it did not answer, cannot store anything, or lacks one of Belay's streams.
func IsOutage(err error) bool {
	const serverError = 500
	refused, ok := errors.AsType[*jetstream.APIError](err)
	return IsUnanswered(err) || IsStoreFull(err) ||
		errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, nats.ErrConnectionReconnecting) ||
		ok && (refused.Code >= serverError || refused.ErrorCode == jetstream.JSErrCodeStreamNotFound)
}

// IsConflict reports whether a write lost to another on its expected sequence.
// A replicated stream has three ways to say so.
func IsConflict(err error) bool {
	refused, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains([]jetstream.ErrorCode{
		jetstream.JSErrCodeStreamWrongLastSequence,
		jetstream.JSErrCodeStreamWrongLastSequenceConstant,
		codeDuplicateInFlight,
	}, refused.ErrorCode)
}

// IsSubjectFull reports whether a write met the stream's cap for its subject.
// The code is shared with every other failure to store, so the text decides.
func IsSubjectFull(err error) bool {
	refused, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refused.ErrorCode == codeStoreFailed &&
		strings.Contains(refused.Description, "maximum messages per subject")
}

// BacklogFull is the refusal for a command that met the inbox's cap.
func BacklogFull() *contracts.Refusal {
	return contracts.Refuse(contracts.CodeBusy,
		"%d commands like this one wait for the thread already: send it again when dispatch has caught up", Backlog)
}

// IsStoreFull reports whether a write met the storage limit of the server, the
// account or the stream.
func IsStoreFull(err error) bool {
	refused, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (refused.ErrorCode == codeAccountFull || refused.ErrorCode == codeServerFull ||
		refused.ErrorCode == codeStoreFailed && strings.Contains(refused.Description, "maximum bytes"))
}

// StoreFull is the refusal for a command that the server had no room for.
func StoreFull() *contracts.Refusal {
	return contracts.Refuse(contracts.CodeBusy,
		"the store is full: raise its limit in NATS or free some room, then send the command again with the same id")
}

// InboxPrefix starts the inboxes of a service, so that permissions can keep each
// from reading another's answers.
func InboxPrefix(service string) string { return "_INBOX." + service }

// SecretVariables name the files that let their reader act as this process.
var SecretVariables = []string{"NATS_CREDS", "NATS_NKEY", "NATS_KEY"}

// Credentials reads the variables that the nats CLI does.
//
//   - `NATS_CREDS` or `NATS_NKEY` is the path of a credentials file, or of a user's seed.
//   - `NATS_CA` is the path of the servers' certificate authority. The default is the system's.
//   - `NATS_CERT` and `NATS_KEY` are the paths of a client certificate and its key.
func Credentials() ([]nats.Option, error) {
	for _, name := range append([]string{"NATS_CA", "NATS_CERT"}, SecretVariables...) {
		if file := os.Getenv(name); file != "" {
			if _, err := os.ReadFile(file); err != nil {
				// The path is left out, as the variable may hold the secret itself.
				return nil, fmt.Errorf("%s must name a file that this user can read: %w", name, errors.Unwrap(err))
			}
		}
	}
	var options []nats.Option
	switch creds, nkey := os.Getenv("NATS_CREDS"), os.Getenv("NATS_NKEY"); {
	case creds != "" && nkey != "":
		return nil, errors.New("both NATS_CREDS and NATS_NKEY are set: unset one")
	case creds != "":
		options = append(options, nats.UserCredentials(creds))
	case nkey != "":
		option, err := nats.NkeyOptionFromSeed(nkey)
		if err != nil {
			return nil, fmt.Errorf("NATS_NKEY must name a file with a user's seed: %w", err)
		}
		options = append(options, option)
	}
	secure, err := TLS()
	return append(options, secure...), err
}

// TLS is the part of Credentials that names no user.
func TLS() (options []nats.Option, err error) {
	switch cert, key := os.Getenv("NATS_CERT"), os.Getenv("NATS_KEY"); {
	case (cert == "") != (key == ""):
		return nil, errors.New("only one of NATS_CERT and NATS_KEY is set: a client certificate needs both")
	case cert != "":
		options = append(options, nats.ClientCert(cert, key))
	}
	if ca := os.Getenv("NATS_CA"); ca != "" {
		options = append(options, nats.RootCAs(ca))
	}
	return options, nil
}

// Stored is a message in a stream.
type Stored struct {
	Subject  string
	Sequence uint64
	Time     time.Time
	Header   nats.Header
	Data     []byte
}

// Last returns the latest message on subject, or nil.
func (b *Bus) Last(ctx context.Context, stream, subject string) (*Stored, error) {
	return b.read(ctx, stream, map[string]any{"last_by_subj": subject})
}

// Next returns the first message on subject after a stream sequence, or nil.
func (b *Bus) Next(ctx context.Context, stream, subject string, after uint64) (*Stored, error) {
	return b.read(ctx, stream, map[string]any{"next_by_subj": subject, "seq": after + 1})
}

// Each visits the messages of a stream that match filter.
func (b *Bus) Each(ctx context.Context, stream, filter string, visit func(*Stored)) error {
	return b.Walk(ctx, stream, filter, Span{}, func(stored *Stored) error {
		visit(stored)
		return nil
	})
}

// Span is the part of a stream between two sequences. If Before is 0, it has no end.
type Span struct{ After, Before uint64 }

// Walk is Each for a span of the stream, and ends at the first error from visit.
func (b *Bus) Walk(ctx context.Context, stream, filter string, span Span, visit func(*Stored) error) error {
	for after, before := span.After, cmp.Or(span.Before, math.MaxUint64); after+1 < before; {
		stored, err := b.Next(ctx, stream, filter, after)
		if stored == nil || err != nil || stored.Sequence >= before {
			return err
		}
		if err := visit(stored); err != nil {
			return err
		}
		after = stored.Sequence
	}
	return nil
}

// AwaitNone returns once a stream has no message on the subjects that match filter.
func (b *Bus) AwaitNone(ctx context.Context, stream, filter string) error {
	for {
		if left, err := b.Next(ctx, stream, filter, 0); left == nil {
			return err
		}
		if err := retry.Pause(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// Subjects lists those of a stream's subjects that match filter and have a message.
func (b *Bus) Subjects(ctx context.Context, stream, filter string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // They come in pages.
	defer cancel()
	s, err := b.JS.Stream(ctx, stream)
	if err != nil {
		return nil, err
	}
	info, err := s.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(info.State.Subjects)), nil
}

// SubjectsFrom returns one page of Subjects, and how many there are in all.
func (b *Bus) SubjectsFrom(ctx context.Context, stream, filter string, offset int) ([]string, int, error) {
	answer, err := b.call(ctx, "STREAM.INFO."+stream, map[string]any{"subjects_filter": filter, "offset": offset})
	return slices.Sorted(maps.Keys(answer.State.Subjects)), answer.Total, err
}

// read asks the stream's leader. The client library prefers a direct get where a
// stream allows one, as buckets do, and any replica may answer that, however far
// behind it is.
func (b *Bus) read(ctx context.Context, stream string, query map[string]any) (*Stored, error) {
	answer, err := b.call(ctx, "STREAM.MSG.GET."+stream, query)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", stream, err)
	}
	found := answer.Message
	stored := &Stored{Subject: found.Subject, Sequence: found.Seq, Time: found.Time, Data: found.Data}
	if len(found.Header) > 0 {
		stored.Header, err = nats.DecodeHeadersMsg(found.Header)
	}
	return stored, err
}

// apiAnswer has what this package reads of the answers of JetStream's API.
type apiAnswer struct {
	Error   *jetstream.APIError `json:"error"`
	Message struct {
		Subject string    `json:"subject"`
		Seq     uint64    `json:"seq"`
		Time    time.Time `json:"time"`
		Header  []byte    `json:"hdrs"`
		Data    []byte    `json:"data"`
	} `json:"message"`
	State struct {
		Subjects map[string]uint64 `json:"subjects"`
	} `json:"state"`
	Total int `json:"total"`
}

// call makes a request of JetStream's API. The client library would first ask for the
// stream's state, and would not keep the code of an error.
func (b *Bus) call(ctx context.Context, request string, query map[string]any) (answer apiAnswer, err error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	body, _ := json.Marshal(query) // It has only strings, numbers and booleans.
	reply, err := b.Conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+request, body)
	if err != nil {
		return answer, err
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil || answer.Error == nil {
		return answer, err
	}
	return answer, answer.Error
}

// Purge removes a stream's messages on the subjects that match filter. For a part of a
// work queue, use Withdraw.
func (b *Bus) Purge(ctx context.Context, stream, filter string) error {
	s, err := b.JS.Stream(ctx, stream)
	if err != nil {
		return err
	}
	return s.Purge(ctx, jetstream.WithPurgeSubject(filter))
}

// Withdraw removes a work queue's items on the subjects that match filter, one by one.
// A purge of an item that a consumer holds can move that consumer's ack floor past the
// other items that it holds. nats-server then never delivers those again.
func (b *Bus) Withdraw(ctx context.Context, queue, filter string) error {
	return b.Walk(ctx, queue, filter, Span{}, func(item *Stored) error { return b.Remove(ctx, queue, item.Sequence) })
}

// Shred removes a stream's messages on the subjects that match filter, as ShredMsg does.
func (b *Bus) Shred(ctx context.Context, stream, filter string) error {
	return b.Walk(ctx, stream, filter, Span{}, func(msg *Stored) error { return b.ShredMsg(ctx, stream, msg.Sequence) })
}

// ShredMsg removes a message, if it is there, and has the servers overwrite it. A message
// that is purged or plainly deleted stays in its block file, and no request can reach it
// any more. So nothing that may have a user's text is removed in those ways.
//
// A server rewrites a whole block to shred one message, and stores nothing else in the stream
// meanwhile. So callers take turns, and each rests for as long as its work took, which leaves
// other writers half of the time.
func (b *Bus) ShredMsg(ctx context.Context, stream string, seq uint64) error {
	if err := b.shredding.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.shredding.Release(1)
	began := time.Now()
	if err := b.remove(ctx, stream, map[string]any{"seq": seq}); err != nil {
		return err
	}
	return retry.Pause(ctx, min(time.Since(began), time.Second))
}

// Remove takes a message out of a work queue, if it is there, as an ack would.
func (b *Bus) Remove(ctx context.Context, queue string, seq uint64) error {
	return b.remove(ctx, queue, map[string]any{"seq": seq, "no_erase": true})
}

func (b *Bus) remove(ctx context.Context, stream string, query map[string]any) error {
	if _, failed := b.call(ctx, "STREAM.MSG.DELETE."+stream, query); failed != nil {
		// The server has several ways to say that it lacks the message.
		if still, err := b.read(ctx, stream, map[string]any{"seq": query["seq"]}); still != nil || err != nil {
			return fmt.Errorf("remove message %d of %s: %w", query["seq"], stream, failed)
		}
	}
	return nil
}
