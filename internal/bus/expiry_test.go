package bus_test

import (
	"encoding/json"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/bus"
)

// leader answers for a bucket with one key that it never expires. A real server's clock
// cannot be set, nor can it be made to answer after it has lost the lead.
type leader struct {
	sync.Mutex
	now, stamp time.Time
	ttl        string
	// deposed is set while its reads are stale, so that every write conflicts.
	deposed  bool
	removals int
}

func (l *leader) answer(msg *nats.Msg) {
	l.Lock()
	defer l.Unlock()
	type object = map[string]any
	var answer object
	switch {
	case msg.Subject == "$JS.API.STREAM.INFO.KV_b":
		answer = object{"ts": l.now}
	case msg.Subject == "$JS.API.STREAM.MSG.GET.KV_b":
		header := []byte("NATS/1.0\r\nNats-TTL: " + l.ttl + "\r\n\r\n")
		answer = object{"message": object{"subject": "$KV.b.k", "seq": 1, "time": l.stamp, "hdrs": header, "data": []byte("7")}}
	case l.deposed:
		l.deposed, l.stamp = false, l.now // The next read reaches the new leader.
		answer = object{"error": object{"code": 400, "err_code": jetstream.JSErrCodeStreamWrongLastSequence}}
	default:
		l.removals++
		answer = object{"stream": "KV_b", "seq": 2}
	}
	body, _ := json.Marshal(answer)
	_ = msg.Respond(body)
}

func (l *leader) bucket(t *testing.T) bus.Bucket[int] {
	t.Helper()
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, NoLog: true})
	require.NoError(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	require.True(t, s.ReadyForConnections(time.Minute))
	conn, err := nats.Connect("", nats.InProcessServer(s))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	for _, subject := range []string{"$JS.API.>", "$KV.>"} {
		_, err = conn.Subscribe(subject, l.answer)
		require.NoError(t, err)
	}
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return bus.NewBucket[int](bus.Over(js), "b")
}

func (l *leader) set(now, stamp time.Time) {
	l.Lock()
	defer l.Unlock()
	l.now, l.stamp = now, stamp
}

func TestAValueExpiresByTheServersClockWhateverTheReadersSays(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-24 * time.Hour, 0, 24 * time.Hour} {
		now := time.Now().Add(skew)
		l := &leader{ttl: "1h", now: now, stamp: now.Add(-59 * time.Minute)}
		k := l.bucket(t)
		require.Equal(t, new(7), get(t, k, "k"), skew)
		l.set(now, now.Add(-61*time.Minute))
		require.Nil(t, get(t, k, "k"), skew)

		now = now.Add(-5 * time.Hour)
		l.set(now, now)
		require.Equal(t, new(7), get(t, k, "k"), "it was renewed after the server's clock was set back")
	}
}

func TestAValueStampedInTheFutureExpiresOnceItHasBeenSeenForItsTimeToLive(t *testing.T) {
	t.Parallel()
	l := &leader{ttl: "200ms", now: time.Now(), stamp: time.Now().Add(time.Hour)}
	k, began := l.bucket(t), time.Now()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		value, err := k.Get(t.Context(), "k")
		require.NoError(c, err)
		require.Nil(c, value)
	}, 30*time.Second, 20*time.Millisecond)
	require.Greater(t, time.Since(began), 200*time.Millisecond)
}

func TestAReaperBelievesInAnExpiryOnlyOnceItHasStoredIt(t *testing.T) {
	t.Parallel()
	now := time.Now()
	l := &leader{ttl: "1h", now: now, stamp: now.Add(-2 * time.Hour), deposed: true}
	k := l.bucket(t).Reaping()
	require.Equal(t, new(7), get(t, k, "k"))
	l.set(now, now.Add(-2*time.Hour))
	require.Nil(t, get(t, k, "k"))
	l.Lock()
	defer l.Unlock()
	require.Equal(t, 1, l.removals)
}
