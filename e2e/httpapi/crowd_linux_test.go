package httpapi

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/admission"
)

// requireUnder checks the most memory that a service has had.
func requireUnder(t *testing.T, s *harness.Service, mebibytes int) {
	t.Helper()
	peak := s.PeakMebibytes(t)
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		mebibytes *= 6
	}
	t.Logf("%s took %d MiB at most", s.Name, peak)
	require.Less(t, peak, mebibytes)
}

// stall sends the head of n requests, and then neither sends nor reads.
func (u user) stall(n int, request string, headers ...string) (conns []net.Conn) {
	u.t.Helper()
	for range n {
		conn, err := (&net.Dialer{Control: narrow}).DialContext(u.t.Context(), "tcp", strings.TrimPrefix(u.url, "http://"))
		require.NoError(u.t, err)
		u.t.Cleanup(func() { _ = conn.Close() })
		head := append([]string{request + " HTTP/1.1", fmt.Sprint("Host: ", conn.RemoteAddr()), "Authorization: Bearer " + u.token}, headers...)
		_, err = io.WriteString(conn, strings.Join(head, "\r\n")+"\r\n\r\n")
		require.NoError(u.t, err)
		conns = append(conns, conn)
	}
	return conns
}

// awaitAnswers returns once each has the first byte of its answer, or has been dropped.
func awaitAnswers(conns []net.Conn) {
	for _, conn := range conns {
		_, _ = conn.Read(make([]byte, 1))
	}
}

const acceptStream = "Accept: text/event-stream"

func TestStalledReadersOfALongThreadTakeLittleMemory(t *testing.T) {
	d, as := start(t)
	u := as("approver")
	u.command("send", hello)
	turn := d.Puppet.Turn()
	for range 20 {
		turn.Say(strings.Repeat(strings.Repeat("-", 999)+"\n", 1000))
	}
	turn.End()
	u.watch("", 0).until("run.ended")

	require.Contains(t, u.get("/p/default/t/main?hit=2").body, `id="e2"`, "a search can still lead to the first message")

	readers := u.stall(200, "GET "+mainThread+"/events", acceptStream)
	awaitAnswers(readers)
	u.command("stop", "")
	u.watch("", 0).until("stop.settled")
	requireUnder(t, d.Projection, 160)

	// What a reader got before it was dropped, and what it gets when it is back, is all, and once.
	gone := u.stall(1, "GET "+mainThread+"/events", acceptStream)[0]
	response, err := http.ReadResponse(bufio.NewReader(gone), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	begun := &stream{t: t, lines: bufio.NewReader(response.Body)}
	begun.until("agent.text")

	awaitAnswers(slices.Concat(
		u.stall(100, "GET "+mainThread+"/events"),
		u.stall(30, "GET /p/default/t/main"),
		u.stall(70, "GET /p/default/t/main", acceptStream)))
	u.watch("", begun.seq, "Last-Event-ID", fmt.Sprint(begun.seq)).until("stop.settled")
	requireUnder(t, d.Projection, 768)
}

func TestThoseWhoStallKeepNeitherAStopNorAHealthyClientOut(t *testing.T) {
	d, as := start(t)
	u := as("approver")
	u.command("send", hello)
	turn := d.Puppet.Turn()
	turn.Say(strings.Repeat("-", 300_000))
	u.watch("", 0).until("agent.text")
	content := strings.Repeat("x", 1<<20)
	object := project + "/objects/" + ok[contracts.Attachment](u.post(mainThread+"/attachments", content)).Object

	// The server asks for a body when the request has its slot.
	slowBodies := func(n int, route string, size int) {
		awaitAnswers(u.stall(n, "POST "+mainThread+route, fmt.Sprint("Content-Length: ", size), "Expect: 100-continue"))
	}
	slowBodies(admission.UploadBytes/contracts.MaxAttachment, "/attachments", contracts.MaxAttachment)
	ok[contracts.Attachment](u.post(mainThread+"/attachments", "small"))
	awaitAnswers(u.stall(admission.Downloads, "GET "+object))
	require.Len(t, u.get(object).body, len(content))
	awaitAnswers(u.stall(admission.Reads, "GET "+mainThread+"/events"))
	ok[contracts.Thread](u.get(mainThread))
	slowBodies(admission.Commands, "/send", 100)
	u.command("send", hello)
	slowBodies(admission.Commands, "/answer", 100)
	u.command("stop", "")
}

func TestPastTheLimitOfLivePagesTheRefusalSaysWhenToComeBack(t *testing.T) {
	_, as := start(t)
	u := as("sender")
	awaitAnswers(u.stall(admission.LivePages, "GET /inbox", acceptStream))
	refused := u.get("/inbox", "Accept", "text/event-stream")
	require.Equal(t, http.StatusServiceUnavailable, refused.status)
	require.Equal(t, "1", refused.header.Get("Retry-After"))
	require.Contains(t, refused.body, "as many live pages as it can take")
	u.command("send", hello)
	u.watch("", 0).until("message.queued")
}

func TestAHundredBodiesOfTinyValuesAreAllRefused(t *testing.T) {
	d, as := start(t)
	u := as("approver")
	bodies := []string{
		`{"request": "q1", "value": [` + strings.Repeat("{},", 80_000) + `{}]}`,
		"\x81\xa5value\xdd\x00\x03\xa9\x80" + strings.Repeat("\x80", 240_000),
	}
	var senders sync.WaitGroup
	for n := range 100 {
		senders.Go(func() {
			refused := u.post(mainThread+"/answer", bodies[n%2])
			assert.Equal(t, http.StatusRequestEntityTooLarge, refused.status)
			assert.Contains(t, refused.body, "more than 30000 values")
		})
	}
	senders.Wait()
	requireUnder(t, d.Projection, 160)
}
