package httpapi

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m.Run)) }

const (
	project    = "/v1/projects/default"
	mainThread = project + "/threads/main"
	hello      = `{"agent": "puppet", "text": "hello"}`
)

// user has a token, and talks to one replica.
type user struct {
	t          *testing.T
	url, token string
}

func start(t *testing.T) (d *harness.Deployment, as func(name string) user) {
	t.Helper()
	t.Parallel()
	d = harness.Start(t, harness.Options{HTTP: true})
	return d, func(name string) user { return user{t: t, url: d.Projection.URL(), token: d.Token(name)} }
}

func (u user) on(replica *harness.Service) user {
	u.url = replica.URL()
	return u
}

type answer struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

// open takes headers as names and values in turn.
func (u user) open(method, path, body string, headers ...string) (answer, io.Reader) {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), harness.Patience)
	u.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, u.url+path, strings.NewReader(body))
	require.NoError(u.t, err)
	request.Close = true // A kept connection would not survive a restart.
	request.Header.Set("Authorization", "Bearer "+u.token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(u.t, err)
	u.t.Cleanup(func() { _ = response.Body.Close() })
	return answer{t: u.t, status: response.StatusCode, header: response.Header}, response.Body
}

func (u user) do(method, path, body string, headers ...string) answer {
	u.t.Helper()
	a, content := u.open(method, path, body, headers...)
	text, err := io.ReadAll(content)
	require.NoError(u.t, err)
	a.body = string(text)
	return a
}

func (u user) get(path string, headers ...string) answer {
	u.t.Helper()
	return u.do(http.MethodGet, path, "", headers...)
}

func (u user) post(path, body string, headers ...string) answer {
	u.t.Helper()
	return u.do(http.MethodPost, path, body, headers...)
}

// command must be accepted.
func (u user) command(verb, body string, headers ...string) contracts.Receipt {
	u.t.Helper()
	receipt := ok[contracts.Receipt](u.post(mainThread+"/"+verb, body, headers...))
	require.Equal(u.t, contracts.Accepted, receipt.Status)
	return receipt
}

func ok[T any](a answer) (v T) {
	a.t.Helper()
	require.Equal(a.t, http.StatusOK, a.status, a.body)
	require.NoError(a.t, json.Unmarshal([]byte(a.body), &v))
	return v
}

// problem must have the status and the code. It returns the receipt, if there is one.
func (a answer) problem(status int, code, says string) *contracts.Receipt {
	a.t.Helper()
	require.Equal(a.t, status, a.status, a.body)
	require.Equal(a.t, "application/problem+json", a.header.Get("Content-Type"))
	var p struct {
		Code    string             `json:"code"`
		Detail  string             `json:"detail"`
		Receipt *contracts.Receipt `json:"receipt"`
	}
	require.NoError(a.t, json.Unmarshal([]byte(a.body), &p))
	require.Equal(a.t, code, p.Code, a.body)
	require.Contains(a.t, p.Detail, says)
	return p.Receipt
}

// stream is an open SSE answer, of which all up to seq has been read.
type stream struct {
	t     *testing.T
	lines *bufio.Reader
	seq   uint64
}

func (u user) watch(query string, after uint64, headers ...string) *stream {
	u.t.Helper()
	a, content := u.open(http.MethodGet, mainThread+"/events"+query, "", append(headers, "Accept", "text/event-stream")...)
	require.Equal(u.t, http.StatusOK, a.status)
	require.Equal(u.t, "text/event-stream", a.header.Get("Content-Type"))
	return &stream{t: u.t, lines: bufio.NewReader(content), seq: after}
}

// until reads up to an event of a type, and allows no gap and no repeat.
func (s *stream) until(kind contracts.EventType) contracts.Event {
	s.t.Helper()
	for id := ""; ; {
		line, err := s.lines.ReadString('\n')
		require.NoError(s.t, err)
		field, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if field == "id" {
			id = value
		}
		if field != "data" {
			continue
		}
		var event contracts.Event
		require.NoError(s.t, json.Unmarshal([]byte(value), &event))
		s.seq++
		require.Equal(s.t, s.seq, event.Seq)
		require.Equal(s.t, strconv.FormatUint(s.seq, 10), id)
		if event.Type == kind {
			return event
		}
	}
}
