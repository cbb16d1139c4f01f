package proxy

import (
	"compress/gzip"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

const (
	key, placeholder = "sk-Vq7ZrT2mXw9KdB4hLp6NcY8f", "belay-PLACEHOLDER"
	keyed            = "X-Api-Key: " + placeholder
	messages         = "POST /model/model.test/api/v1/messages"
)

func route(base string, keys map[string]string) Route {
	upstream, err := url.Parse(base)
	if err != nil {
		panic(err)
	}
	return Route{Upstream: upstream, Keys: keys}
}

func withModel() Config {
	return Config{Models: Models{Routes: []Route{
		route("http://model.test/api/", map[string]string{placeholder: key}), route("http://127.0.0.1:11434/v1", nil),
	}}}
}

func TestTheKeyGoesOnlyWhereItsPlaceholderIs(t *testing.T) {
	got := make(chan string, 1)
	config := withModel()
	config.Open = open("open.test")
	r := newRig(t, config, func(_ http.ResponseWriter, r *http.Request) {
		var all strings.Builder
		_ = r.Write(&all)
		got <- all.String()
	})
	const gemini = "/api/v1beta/models/g-3.1:streamGenerateContent?alt=sse&key="
	for _, c := range []struct{ line, header, arrives string }{
		{messages, keyed, "X-Api-Key: " + key},
		{messages + "/count_tokens", "Authorization: Bearer " + placeholder, "Authorization: Bearer " + key},
		{"GET /model/model.test/api/v1/models", "X-Goog-Api-Key: " + placeholder, "X-Goog-Api-Key: " + key},
		{"POST /model/model.test" + gemini + placeholder, "A: b", "POST " + gemini + key + " HTTP/1.1\r\nHost: model.test"},
		{messages, "Authorization: Bearer own-login", "Authorization: Bearer own-login"},
		{messages, "User-Agent: " + placeholder, "User-Agent: " + placeholder},
		{"POST /model/127.0.0.1:11434/v1/chat/completions", keyed, keyed},
		{"POST http://open.test/api/v1/messages", keyed, keyed},
		{"POST http://model.test/api/v1/messages", keyed, keyed},
	} {
		response, _ := r.connect().do(c.line, placeholder, c.header)
		require.Equal(t, http.StatusOK, response.StatusCode, c.line)
		arrived := <-got
		assert.Contains(t, arrived, c.arrives)
		assert.Equal(t, strings.Count(c.arrives, key), strings.Count(arrived, key), arrived)
	}
}

func TestTheKeyIsOnlyForCallsOfTheModel(t *testing.T) {
	r := newRig(t, withModel(), func(_ http.ResponseWriter, r *http.Request) { t.Error("it got", r.URL) })
	for _, line := range []string{
		"POST /v1/files", "GET /v1/organizations/api_keys", "POST /v1/messages/batches", "POST /v1/threads/t/messages",
		"GET /v1/responses/r", "GET /v1/chat/completions", "DELETE /v1/models/m", "GET /v1/models/..",
		"GET /v1/models/..%2Ffiles", "POST /v1/messages/../files", "POST /../admin/v1/messages", "POST /v1/files;/v1/messages",
		"POST /v1beta/tunedModels/m:transferOwnership",
	} {
		response := r.connect().begin(strings.Replace(line, " ", " /model/model.test/api", 1), "", keyed)
		assert.Contains(t, response.Status, "403 Belay's network wall refused the model's key", line)
	}
	for _, path := range []string{"open.test/api", "model.test/apiary", "model.test@open.test/api"} {
		assert.Equal(t, http.StatusNotFound, r.connect().begin("POST /model/"+path+"/v1/messages", "", keyed).StatusCode)
	}
	response := r.connect().begin("GET /model/model.test/api/v1/responses", "", keyed, "Connection: Upgrade", "Upgrade: websocket")
	assert.Equal(t, http.StatusUpgradeRequired, response.StatusCode)
}

func TestAnEchoDoesNotBringTheKeyIn(t *testing.T) {
	stars := strings.Repeat("*", len(key))
	for _, status := range []int{http.StatusOK, http.StatusUnauthorized} {
		r := newRig(t, withModel(), func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Echo", r.Header.Get("X-Api-Key"))
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(status)
			packed := gzip.NewWriter(w)
			fmt.Fprintf(packed, "bad key %s, not sk-", r.Header.Get("X-Api-Key"))
			_ = packed.Close()
		})
		response, body := r.connect().do(messages, "", keyed)
		assert.Equal(t, "bad key "+stars+", not sk-", body)
		assert.Equal(t, stars, response.Header.Get("X-Echo"))
	}

	inPieces := &http.Response{Body: io.NopCloser(iotest.OneByteReader(strings.NewReader("sk-" + key + key + "s")))}
	scrub(inPieces, key)
	assert.NoError(t, iotest.TestReader(inPieces.Body, []byte("sk-"+stars+stars+"s")))
}

func events(data ...string) string {
	return "data: " + strings.Join(data, "\r\n\r\ndata: ") + "\r\n\r\n"
}

const (
	anthropicUsage = `"usage":{"input_tokens":101,"cache_read_input_tokens":1300,"cache_creation_input_tokens":170,"output_tokens":%d}`
	responsesUsage = `"usage":{"input_tokens":1401,"input_tokens_details":{"cached_tokens":1300},"output_tokens":30,` +
		`"output_tokens_details":{"reasoning_tokens":7},"total_tokens":1431}`
	chatUsage = `"usage":{"prompt_tokens":1401,"prompt_tokens_details":{"cached_tokens":1300},"completion_tokens":%d,` +
		`"completion_tokens_details":{"reasoning_tokens":7},"total_tokens":1431}`
	geminiFirst = `{"candidates":[{}],"usageMetadata":{"promptTokenCount":1401,"totalTokenCount":1401}}`
	geminiLast  = `{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":1401,` +
		`"cachedContentTokenCount":1300,"candidatesTokenCount":23,"thoughtsTokenCount":7,"totalTokenCount":1431}}`
	words = `{"type":"content_block_delta","delta":{"text":"\"usage\":{\"output_tokens\":999}"}}`
)

var (
	anthropicStart = events(fmt.Sprintf(`{"type":"message_start","message":{`+anthropicUsage+`}}`, 1), words)
	anthropicEnd   = events(`{"type":"message_delta","usage":{"output_tokens":23}}`, `{"type":"message_stop"}`)
	anthropicBill  = contracts.Usage{InputTokens: 101, CacheReadTokens: 1300, CacheWriteTokens: 170, OutputTokens: 23}
	cutBill        = contracts.Usage{InputTokens: 101, CacheReadTokens: 1300, CacheWriteTokens: 170, OutputTokens: 1, Partial: true}
)

func TestEachVendorsTokensAreCounted(t *testing.T) {
	usual := contracts.Usage{InputTokens: 101, CacheReadTokens: 1300, OutputTokens: 23, ThoughtTokens: 7}
	for answer, bill := range map[string]contracts.Usage{
		"event: message_start\n" + anthropicStart + anthropicEnd: anthropicBill,
		fmt.Sprintf("\n {\n"+anthropicUsage+"\n}", 23):           anthropicBill,
		anthropicStart: cutBill,
		`{"usage":{"input_tokens":1,"iterations":[{"input_tokens":1},{"input_tokens":9,"output_tokens":2}]}}`: {InputTokens: 10, OutputTokens: 2},

		events(`{"response":{"usage":null}}`, `{"type":"response.completed","response":{`+responsesUsage+`}}`): usual,
		"{" + responsesUsage + "}": usual,
		events(`{"usage":null}`, fmt.Sprintf("{"+chatUsage+"}", 30), "[DONE]"): usual,
		fmt.Sprintf("{"+chatUsage+"}", 23):                                     usual,
		events(`{"choices":[]}`, "[DONE]"):                                     {Partial: true},
		events(geminiFirst, geminiLast):                                        usual,
		events(`{"response":` + geminiLast + "}"):                              usual,
		"[" + geminiFirst + ",\n" + geminiLast + "]":                           usual,
		`<html>"usage"`: {Partial: true},
	} {
		for _, compressed := range []bool{false, true} {
			r := newRig(t, withModel(), func(w http.ResponseWriter, _ *http.Request) {
				to := io.Writer(w)
				if compressed {
					w.Header().Set("Content-Encoding", "gzip")
					packed := gzip.NewWriter(w)
					defer packed.Close()
					to = packed
				}
				for _, b := range []byte(answer) {
					_, _ = to.Write([]byte{b})
					_ = http.NewResponseController(w).Flush()
				}
			})
			_, body := r.connect().do(messages, "{}", keyed)
			assert.Equal(t, answer, body)
			require.Len(t, r.counts, 1, answer)
			assert.Equal(t, bill, <-r.counts, answer)
		}
	}
}

// await reads until text has come.
func await(t *testing.T, r *http.Response, text string) {
	t.Helper()
	got := make([]byte, len(text))
	_, err := io.ReadFull(r.Body, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func TestAStreamIsPassedOnAsItComes(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*testing.T, *rig, client, *http.Response, chan string)
		bill contracts.Usage
	}{
		"it is counted before its last event is seen": {func(t *testing.T, r *rig, _ client, response *http.Response, more chan string) {
			t.Helper()
			r.meter.Settle(false)
			more <- anthropicEnd
			await(t, response, anthropicEnd)
			assert.Len(t, r.counts, 1)
		}, anthropicBill},
		"the model breaks off": {func(_ *testing.T, _ *rig, _ client, _ *http.Response, more chan string) { close(more) }, cutBill},
		"the agent leaves":     {func(_ *testing.T, _ *rig, c client, _ *http.Response, _ chan string) { _ = c.Close() }, cutBill},
		"the agent is dead": {func(t *testing.T, r *rig, _ client, response *http.Response, more chan string) {
			t.Helper()
			r.meter.Settle(true)
			assert.Len(t, r.counts, 1)
			more <- anthropicEnd
			await(t, response, anthropicEnd)
		}, cutBill},
	} {
		t.Run(name, func(t *testing.T) {
			more := make(chan string)
			r := newRig(t, withModel(), func(w http.ResponseWriter, r *http.Request) {
				for text := anthropicStart; text != ""; {
					fmt.Fprint(w, text)
					_ = http.NewResponseController(w).Flush()
					select {
					case text = <-more:
					case <-r.Context().Done():
						return
					}
				}
				panic(http.ErrAbortHandler)
			})
			agent := r.connect()
			response := agent.begin(messages, "", keyed)
			await(t, response, anthropicStart)
			assert.Equal(t, cutBill.Tokens(), r.meter.Seen().Tokens())
			c.end(t, r, agent, response, more)
			assert.Equal(t, c.bill, <-r.counts)
			assert.Equal(t, c.bill, r.meter.Seen())
		})
	}
}

func TestWhatIsFreeIsNotCounted(t *testing.T) {
	r := newRig(t, withModel(), func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "count_tokens") {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		fmt.Fprintf(w, "{"+anthropicUsage+"}", 1)
	})
	r.connect().do(messages, "", keyed)
	r.connect().do(messages+"/count_tokens", "", keyed)
	assert.Empty(t, r.counts)
}

func TestAStreamOfCompletionsIsAskedForItsUsage(t *testing.T) {
	r := newRig(t, withModel(), func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if strings.Contains(string(body), "strict") && strings.Contains(string(body), "stream_options") {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		_, _ = w.Write(body)
	})
	for sent, arrives := range map[string]string{
		`{"stream": true, "seed": 12345678901234567890}`: `{"seed":12345678901234567890,"stream":true,"stream_options":{"include_usage":true}}`,
		`{"stream": false}`:                   `{"stream": false}`,
		`{"stream": true, "model": "strict"}`: `{"stream": true, "model": "strict"}`,
	} {
		_, body := r.connect().do("POST /model/model.test/api/chat/completions", sent, keyed)
		assert.Equal(t, arrives, body)
	}
}

func TestATunnelThatCouldBeBilledMakesTheSumPartial(t *testing.T) {
	config := withModel()
	config.Models.Uncounted = open("open.test")
	for host, partial := range map[string]bool{"model.test:443": false, "127.0.0.1:11434": true, "open.test:443": true} {
		r := newRig(t, config, echo)
		require.Equal(t, http.StatusOK, r.connect().begin("CONNECT "+host, "").StatusCode)
		r.meter.Settle(false)
		assert.Equal(t, partial, r.meter.Seen().Partial, host)
		assert.NotContains(t, strings.Join(r.took(), " "), "ask")
	}
}

func TestTheNodesAuthoritiesAreTrusted(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(echo))
	server.Config.ErrorLog, server.EnableHTTP2 = silent, true
	server.StartTLS()
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	for variable, status := range map[string]int{"NODE_EXTRA_CA_CERTS": http.StatusOK, "OTHER": http.StatusBadGateway} {
		models := Models{Routes: []Route{route("https://127.0.0.1", map[string]string{placeholder: key})}}
		r := newRigAt(t, Config{Models: models, Environ: []string{variable + "=" + file}}, server)
		response, body := r.connect().do("POST /model/127.0.0.1/v1/messages?key="+placeholder, "{}")
		assert.Equal(t, status, response.StatusCode)
		assert.NotContains(t, body, key)
		assert.Equal(t, status == http.StatusOK, len(r.counts) == 1, "a call that was never sent is not billed")
	}
}

// BenchmarkModelCall sends 100 KiB of conversation on a connection that is kept alive, and reads
// an answer of 100 events. Each round is a direct call and a proxied one.
func BenchmarkModelCall(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, anthropicStart)
		for range 96 {
			_ = http.NewResponseController(w).Flush()
			fmt.Fprint(w, events(`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"word "}}`))
		}
		fmt.Fprint(w, anthropicEnd)
	}))
	b.Cleanup(server.Close)
	config := withModel()
	config.Count = func(contracts.Usage) {}
	r, body := newRigAt(b, config, server), `{"messages":"`+strings.Repeat("x", 100<<10)+`"}`
	call := func(address string) float64 {
		start := time.Now()
		request, _ := http.NewRequestWithContext(b.Context(), http.MethodPost, address, strings.NewReader(body))
		request.Header.Set("X-Api-Key", placeholder)
		response, err := server.Client().Do(request)
		require.NoError(b, err)
		_, err = io.Copy(io.Discard, response.Body)
		require.NoError(b, err)
		return time.Since(start).Seconds() * 1000
	}
	var direct, proxied []float64
	for b.Loop() {
		direct = append(direct, call(server.URL))
		proxied = append(proxied, call("http://"+r.address+strings.TrimPrefix(messages, "POST ")))
	}
	require.Equal(b, int64(b.N)*anthropicBill.Tokens(), r.meter.Seen().Tokens())
	median := func(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] }
	b.ReportMetric(median(direct), "direct-ms")
	b.ReportMetric(median(proxied), "proxied-ms")
	b.ReportMetric(median(proxied)-median(direct), "added-ms")
}
