package proxy

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/belay-run/belay/internal/hosts"
)

const (
	// modelPath begins the paths of routes.
	modelPath = "/model/"
	// mostBodyBytes bounds a request to a model, and an event or a whole answer that is searched for its usage.
	mostBodyBytes = 64 << 20
	// shortKey is the length below which a key could be in a model's words by chance.
	shortKey = 16
)

// Models is what a proxy must know of its agent's providers.
type Models struct {
	Routes []Route
	// Uncounted are the hosts of models that the agent calls by itself, as when it signs its requests.
	Uncounted []hosts.Pattern
	// Logins are those at which it renews its login.
	Logins []hosts.Pattern
	// Quiet are those of its telemetry and the like. Unless they are open, they are refused
	// with no question and no notice.
	Quiet []hosts.Pattern
}

// billsPast reports whether a connection to a host can have calls that are billed and not counted.
// A placeholder buys nothing there.
func (m Models) billsPast(host hosts.Host) bool {
	return among(m.Uncounted, host) || slices.ContainsFunc(m.Routes, func(r Route) bool {
		return r.host() == host && (len(r.Keys) == 0 || r.Login)
	})
}

// Route leads from a path of the proxy's own address to a model's API.
type Route struct {
	// Upstream is the base URL that the agent would have had. Its host must be valid.
	Upstream *url.URL
	// Keys has the real one for each placeholder that is good there.
	Keys map[string]string
	// Headers may carry a key, besides the usual ones.
	Headers []string
	// Login is set if the agent also has a credential of its own for it.
	Login bool
}

// Path stands for Upstream at the proxy's address.
func (r Route) Path() string {
	return modelPath + strings.Trim(strings.NewReplacer("[", "", "]", "").Replace(r.Upstream.Host), ".") + r.base()
}

func (r Route) base() string { return strings.TrimRight(r.Upstream.EscapedPath(), "/") }

func (r Route) host() hosts.Host {
	host, _ := hosts.Parse(endpoint(r.Upstream))
	return host
}

var keyHeaders = []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key"}

// putKeys replaces the placeholders that a request presents, and reports whether it has any.
func (r Route) putKeys(header http.Header, target *url.URL) (found bool) {
	for _, name := range slices.Concat(keyHeaders, r.Headers) {
		value := header.Get(name)
		scheme := value[:strings.LastIndexByte(value, ' ')+1]
		if key, ok := r.Keys[value[len(scheme):]]; ok {
			header.Set(name, scheme+key)
			found = true
		}
	}
	query := target.Query()
	if key, ok := r.Keys[query.Get("key")]; ok {
		query.Set("key", key)
		target.RawQuery, found = query.Encode(), true
	}
	return found
}

// These match what follows a base URL. Nothing in them can lead out of a folder.
const (
	version  = `^(/v\d\w*)?(/openai)?(/deployments/\w[\w.-]*)?`
	ofGoogle = `(/v1internal|(/projects/[\w-]+/locations/[\w-]+)?(/publishers/\w+)?/(models|tunedModels)/\w[\w.@-]*)`
)

var (
	// billed and free are all that a key may be used for.
	billed = regexp.MustCompile(version + `(/messages|/responses(/compact)?|(/chat)?/completions|/embeddings|` +
		ofGoogle + `:(generateContent|streamGenerateContent|embedContent|batchEmbedContents))$`)
	free = regexp.MustCompile(version + `(/messages/count_tokens|/responses/input_tokens|` + ofGoogle + `:countTokens)$`)
	// lists is free too, with GET.
	lists = regexp.MustCompile(version + `/models(/\w[\w.:@-]*)?$`)
	// overrides would make a server take a request for another than the one that was judged.
	overrides = []string{
		"X-Http-Method", "X-Http-Method-Override", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url",
	}
)

// A modelRequest is one of the agent's, on its way to a route's upstream.
type modelRequest struct {
	route Route
	// rest is what its path has after the route's.
	rest   string
	target url.URL
	header http.Header
	keyed  bool
}

func (q *modelRequest) isInference(method string) bool {
	return method == http.MethodPost && (billed.MatchString(q.rest) || free.MatchString(q.rest)) ||
		method == http.MethodGet && lists.MatchString(q.rest)
}

// route returns nil if none has the path. Of several, it takes the one that fits the path and the key best.
func (m Models) route(r *http.Request) (best *modelRequest) {
	most := -1
	for _, route := range m.Routes {
		rest, ok := strings.CutPrefix(r.URL.EscapedPath(), route.Path())
		if !ok || rest != "" && rest[0] != '/' {
			continue
		}
		if strings.HasPrefix(rest, "//") { // The agent's base URL ends in a slash.
			rest = rest[1:]
		}
		q := &modelRequest{route: route, rest: rest, target: *route.Upstream, header: r.Header.Clone()}
		q.target.RawPath = route.base() + rest
		q.target.Path, _ = url.PathUnescape(q.target.RawPath) // Both parts have been parsed before.
		q.target.RawQuery = strings.Trim(route.Upstream.RawQuery+"&"+r.URL.RawQuery, "&")
		q.keyed = route.putKeys(q.header, &q.target)
		fit := 0
		if q.keyed {
			fit += 2
		}
		if q.isInference(r.Method) {
			fit++
		}
		if fit > most {
			best, most = q, fit
		}
	}
	return best
}

// callModel serves a route. A request with no placeholder goes as it is, as its host is open anyway.
func (p *Proxy) callModel(w http.ResponseWriter, r *http.Request) {
	q := p.config.Models.route(r)
	switch {
	case q == nil:
		http.Error(w, "Belay's proxy knows no model at that path.", http.StatusNotFound)
		return
	case r.Header.Get("Upgrade") != "": // Its calls could not be counted. On this status, Codex turns to HTTP.
		http.Error(w, "Belay's proxy calls a model by plain requests only.", http.StatusUpgradeRequired)
		return
	case (q.keyed || q.route.Upstream.User != nil) && !q.isInference(r.Method):
		p.wall.refuse(w, &refusal{
			what:   "the model's key for another API of " + q.route.host().String(),
			why:    fmt.Sprintf("it is only for calls of the model, and not for %s %.200s", r.Method, q.rest),
			remedy: "To use that API, give the agent a key under another name, with pass_env",
		})
		return
	}
	body, release, err := p.readBody(w, r)
	if err != nil {
		answer(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("Belay's proxy could not read the request: %v", err))
		return
	}
	defer release()

	// Gemini's login asks for its settings by POST. What else is unknown may be billed, and is then partial.
	bills := r.Method == http.MethodPost && !free.MatchString(q.rest) &&
		(billed.MatchString(q.rest) || !strings.HasPrefix(q.rest, "/v1internal"))
	c := p.meter.begin(bills)
	defer c.end()
	var sent atomic.Bool
	trace := &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }}
	(&httputil.ReverseProxy{
		FlushInterval: -1, ErrorLog: silent,
		Rewrite: func(pr *httputil.ProxyRequest) { q.rewrite(pr.Out) },
		Transport: roundTripper(func(out *http.Request) (*http.Response, error) {
			defer func() { body = nil; release() }()
			return p.send(out, body, strings.HasSuffix(q.rest, "/completions"))
		}),
		ModifyResponse: func(response *http.Response) error {
			q.route.hideKeys(response)
			c.follow(response)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if !sent.Load() {
				c.waive()
			}
			c.end()
			p.fail(w, r, q.route.host(), err)
		},
	}).ServeHTTP(w, r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// readBody waits until there is room for a request's body, so that an agent cannot fill the node's memory.
func (p *Proxy) readBody(w http.ResponseWriter, r *http.Request) (body []byte, release func(), err error) {
	size := r.ContentLength
	if size < 0 || size > mostBodyBytes {
		size = mostBodyBytes
	}
	if err := p.bodies.Acquire(r.Context(), size); err != nil {
		return nil, nil, context.Cause(r.Context())
	}
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), size)+bytes.MinRead))
	if _, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, mostBodyBytes)); err != nil {
		p.bodies.Release(size)
		return nil, nil, err
	}
	kept := int64(buffer.Len())
	p.bodies.Release(size - kept)
	return buffer.Bytes(), sync.OnceFunc(func() { p.bodies.Release(kept) }), nil
}

func (q *modelRequest) rewrite(out *http.Request) {
	out.URL, out.Host = &q.target, ""
	for _, name := range slices.Concat(keyHeaders, q.route.Headers) {
		if value := q.header.Get(name); value != "" {
			out.Header.Set(name, value)
		}
	}
	if user := q.target.User; user != nil && out.Header.Get("Authorization") == "" {
		out.Header.Set("Authorization", "Basic "+basic(user))
	}
	for _, name := range overrides {
		out.Header.Del(name)
	}
	out.Header.Del("Range") // A key could be fetched from an echo in pieces.
	out.Header.Set("Accept-Encoding", "identity")
}

// send returns an answer that is not compressed. It asks a stream of completions for its usage,
// unless the provider does not know that option.
func (p *Proxy) send(out *http.Request, body []byte, completes bool) (*http.Response, error) {
	if asking := askingForUsage(body, completes); asking != nil {
		response, err := p.send(out.Clone(out.Context()), asking, false)
		if err != nil || response.StatusCode/100 != 4 {
			return response, err
		}
		complaint, _ := io.ReadAll(io.LimitReader(response.Body, mostHeaderBytes)) // The client meets any error again.
		if !bytes.Contains(complaint, []byte("stream_options")) {
			response.Body = readCloser{io.MultiReader(bytes.NewReader(complaint), response.Body), response.Body}
			return response, nil
		}
		_ = response.Body.Close()
	}
	out.Body, out.ContentLength, out.TransferEncoding = nil, int64(len(body)), nil
	if len(body) > 0 {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		out.Body, _ = out.GetBody()
	}
	response, err := p.egress.RoundTrip(out)
	if err != nil {
		return nil, err
	}
	if err := inflate(response); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

// askingForUsage returns nil if the request needs no change.
func askingForUsage(body []byte, completes bool) []byte {
	var request, options map[string]json.RawMessage
	if !completes || bytes.Contains(body, []byte(`"include_usage":true`)) ||
		json.Unmarshal(body, &request) != nil || string(request["stream"]) != "true" {
		return nil
	}
	if json.Unmarshal(request["stream_options"], &options) != nil || options == nil {
		options = map[string]json.RawMessage{}
	}
	options["include_usage"] = json.RawMessage("true")
	request["stream_options"], _ = json.Marshal(options) // What was decoded always encodes.
	asking, _ := json.Marshal(request)
	return asking
}

type readCloser struct {
	io.Reader
	io.Closer
}

// inflate also drops the length, so that the agent sees the end of an answer only after it was counted.
func inflate(r *http.Response) (err error) {
	var plain io.Reader = r.Body
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); {
	case encoding == "" || encoding == "identity" || r.Body == http.NoBody:
	case encoding == "gzip":
		plain, err = gzip.NewReader(r.Body)
	case encoding == "deflate":
		plain, err = zlib.NewReader(r.Body)
	default:
		err = fmt.Errorf("it answered in the encoding %.20q, which it was not offered", encoding)
	}
	r.Header.Del("Content-Encoding")
	r.Header.Del("Content-Length")
	r.Body, r.ContentLength = readCloser{plain, r.Body}, -1
	return err
}

// hideKeys keeps a provider that quotes a key from bringing it into the sandbox.
func (r Route) hideKeys(response *http.Response) {
	var secrets []string
	for _, key := range r.Keys {
		if len(key) >= shortKey || response.StatusCode/100 != 2 {
			secrets = append(secrets, key, url.QueryEscape(key), strings.ReplaceAll(key, "/", `\/`))
		}
	}
	if user := r.Upstream.User; user != nil {
		secrets = append(secrets, basic(user))
	}
	scrub(response, slices.Compact(secrets)...)
}
