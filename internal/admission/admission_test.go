package admission

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/clocktest"
)

// hall is a server whose connections are pipes, so that nothing is buffered and time is the test's.
type hall struct {
	*testing.T
	pool     *Pool
	incoming chan net.Conn
	// inside counts the requests that have a slot.
	inside atomic.Int32
}

func (h *hall) Accept() (net.Conn, error) {
	if conn, open := <-h.incoming; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (h *hall) Close() error { close(h.incoming); return nil }

func (*hall) Addr() net.Addr { return new(net.TCPAddr) }

// ServeHTTP reads the body, and answers with as many bytes as the path says. /quiet is a stream with nothing to say.
func (h *hall) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	leave, err := h.pool.Take(r.Context(), 1)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer leave()
	h.inside.Add(1)
	defer h.inside.Add(-1)
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	size, _ := strconv.Atoi(r.URL.Path[1:])
	if _, _ = w.Write(make([]byte, size)); r.URL.Path == "/quiet" {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func inHall(t *testing.T, slots, unadmitted, backlog int, test func(*hall)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := &hall{T: t, pool: NewPool("conns", slots), incoming: make(chan net.Conn)}
		server := &http.Server{Handler: h} //nolint:gosec // guard sets the time-outs.
		guard(server, unadmitted, backlog)
		go func() { _ = server.Serve(h) }()
		defer clocktest.Pass(time.Second) // The server lingers over a connection that has unread input.
		defer server.Close()
		test(h)
	})
}

// begin connects and sends some text.
func (h *hall) begin(text string) net.Conn {
	near, far := net.Pipe()
	h.Cleanup(func() { _ = near.Close() })
	h.incoming <- far
	go func() { _, _ = io.WriteString(near, text) }()
	synctest.Wait()
	return near
}

func (h *hall) get(path any) net.Conn {
	return h.begin(fmt.Sprintf("GET /%v HTTP/1.1\r\nHost: h\r\n\r\n", path))
}

func (h *hall) post(size int) net.Conn {
	return h.begin(fmt.Sprintf("POST /0 HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n", size))
}

// status reads an answer to its end, and is 0 if that was cut.
func status(from io.Reader) int {
	response, err := http.ReadResponse(bufio.NewReader(from), nil)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return 0
	}
	return response.StatusCode
}

func isOpen(conn net.Conn) bool { return conn.SetDeadline(time.Time{}) == nil }

const large = 10 * Piece

func TestThoseWhoStallGiveWayToANewcomer(t *testing.T) {
	for name, stall := range map[string]func(*hall){
		"reader": func(h *hall) { h.get(large) },
		"sender": func(h *hall) { h.post(large) },
		"trickle": func(h *hall) {
			conn := h.post(large)
			go func() {
				for err := error(nil); err == nil && h.Context().Err() == nil; {
					select {
					case <-time.After(StalledAfter / 10):
						_, err = conn.Write([]byte("x"))
					case <-h.Context().Done():
					}
				}
			}()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inHall(t, 2, Unadmitted, Backlog, func(h *hall) {
				for range 50 {
					stall(h)
				}
				require.EqualValues(h, 2, h.inside.Load())
				require.Equal(h, http.StatusOK, status(h.get(large)))
			})
		})
	}
}

func TestAClientThatStallsHasItsTimeAndNoMore(t *testing.T) {
	inHall(t, 3, Unadmitted, Backlog, func(h *hall) {
		reader, headers, quiet := h.get(large), h.begin("GET /"), h.get("quiet")
		go status(quiet)
		h.post(1)
		clocktest.Pass(PieceWithin - time.Millisecond)
		require.EqualValues(h, 3, h.inside.Load())
		clocktest.Pass(time.Millisecond)
		require.EqualValues(h, 1, h.inside.Load())
		require.Zero(h, status(reader))
		require.NotEqual(h, http.StatusOK, status(headers))
		clocktest.Pass(time.Hour)
		require.EqualValues(h, 1, h.inside.Load(), "a stream may be quiet")
	})
}

// paced takes a piece in half the time that would make it a stalled reader.
type paced struct{ net.Conn }

func (p paced) Read(b []byte) (int, error) {
	n, err := p.Conn.Read(b)
	time.Sleep(StalledAfter / 2 * time.Duration(n) / Piece) //nolint:forbidigo // It paces a client, in virtual time.
	return n, err
}

func TestThoseWhoKeepUpKeepTheirSlotsAndANewcomerIsRefused(t *testing.T) {
	const pieces = 100
	inHall(t, 2, Unadmitted, Backlog, func(h *hall) {
		reader, sender, ended := h.get(pieces*Piece), h.post(pieces*Piece), make(chan int, 2)
		go func() { ended <- status(paced{reader}) }()
		go func() {
			for range pieces {
				time.Sleep(StalledAfter / 2) //nolint:forbidigo // It paces a client, in virtual time.
				_, _ = sender.Write(make([]byte, Piece))
			}
			ended <- status(sender)
		}()
		began := time.Now()
		require.Equal(h, http.StatusServiceUnavailable, status(h.post(large)), "the refusal does not wait for its body")
		require.Equal(h, Patience, time.Since(began))
		require.Equal(h, []int{http.StatusOK, http.StatusOK}, []int{<-ended, <-ended})
	})
}

func TestPastTheLineARefusalComesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool("uploads", 3)
		leave, err := pool.Take(t.Context(), 2)
		require.NoError(t, err)
		ctx, giveUp := context.WithCancel(t.Context())
		for range Queue {
			go func() { _, _ = pool.Take(ctx, 2) }()
		}
		synctest.Wait()
		began := time.Now()
		_, err = pool.Take(t.Context(), 2)
		require.ErrorContains(t, err, "busy: this replica has as many uploads as it can take")
		require.Zero(t, time.Since(began))

		giveUp()
		synctest.Wait()
		leave()
		_, err = pool.Take(t.Context(), 3)
		require.NoError(t, err, "those who gave up hold nothing")
	})
}

func TestTheBacklogDropsWhoeverHasWaitedLongest(t *testing.T) {
	inHall(t, 100, Unadmitted, 3*large, func(h *hall) {
		var readers []net.Conn
		for range 10 {
			readers = append(readers, h.get(large))
			clocktest.Pass(time.Millisecond)
		}
		require.EqualValues(h, 3, h.inside.Load())
		for i, reader := range readers {
			require.Equal(h, i >= 7, status(reader) == http.StatusOK, i)
		}
	})
}

func TestIdleConnectionsKeepNoOneOut(t *testing.T) {
	inHall(t, 2, 3, Backlog, func(h *hall) {
		admitted, used := h.get("quiet"), h.get(1)
		require.Equal(h, http.StatusOK, status(used))
		synctest.Wait()
		idle := []net.Conn{used, h.begin("GET /"), h.begin(""), h.begin("GET /"), h.begin("")}
		require.Equal(h, http.StatusOK, status(h.get(1)))
		for i, conn := range idle {
			require.Equal(h, i >= 3, isOpen(conn), i)
		}
		require.True(h, isOpen(admitted))
	})
}

func TestAStalledStreamOfHTTP2GivesWayAndLeavesItsConnection(t *testing.T) {
	t.Parallel()
	h := &hall{T: t, pool: NewPool("conns", 1)}
	h.pool.patience = time.Minute
	server := httptest.NewUnstartedServer(h)
	server.EnableHTTP2 = true
	Guard(server.Config)
	server.StartTLS()
	defer server.Close()
	post := func(size int) *http.Response {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, fmt.Sprint(server.URL, "/", size), strings.NewReader("x"))
		require.NoError(t, err)
		response, err := server.Client().Do(request)
		require.NoError(t, err)
		require.Equal(t, []int{2, http.StatusOK}, []int{response.ProtoMajor, response.StatusCode})
		return response
	}
	stalled := post(16 << 20)
	defer stalled.Body.Close()
	require.NoError(t, post(1).Body.Close())
	_, err := io.Copy(io.Discard, stalled.Body)
	require.ErrorContains(t, err, "stream error")
}
