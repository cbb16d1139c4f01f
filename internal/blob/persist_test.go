package blob_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/natstest"
)

// lossy dials connections that, once it is armed, break in place of the next answer.
type lossy struct{ armed atomic.Bool }

func (l *lossy) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address) //nolint:noctx // The library gives a dialer no context.
	return lossyConn{conn, l}, err
}

type lossyConn struct {
	net.Conn
	*lossy
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("MSG ")) && c.armed.Swap(false) {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func TestATransferOutlastsALostAnswer(t *testing.T) {
	const chunk = 256 << 10
	ref, data := contracts.Ref{Project: "p", Thread: "t"}, make([]byte, 3*chunk)
	_, _ = rand.Read(data)
	for _, lost := range []string{"writing", "reading"} {
		t.Run(lost, func(t *testing.T) {
			t.Parallel()
			url, ctx, link := natstest.Server(t), t.Context(), new(lossy)
			natstest.Bus(t, url)
			conn, err := nats.Connect(url, nats.SetCustomDialer(link), nats.ReconnectWait(time.Millisecond))
			require.NoError(t, err)
			defer conn.Close()
			js, err := jetstream.New(conn)
			require.NoError(t, err)

			arm := hook(func() { link.armed.Store(lost == "writing") })
			require.NoError(t, blob.Write(ctx, js, ref, "t/x", io.MultiReader(bytes.NewReader(data[:chunk]), arm, bytes.NewReader(data[chunk:]))))
			object, err := blob.Open(ctx, js, ref.Project, "t/x")
			require.NoError(t, err)
			link.armed.Store(lost == "reading")
			back, err := io.ReadAll(object)
			require.NoError(t, err)
			require.True(t, bytes.Equal(data, back))
			require.EqualValues(t, 1, conn.Stats().Reconnects)
		})
	}
}
