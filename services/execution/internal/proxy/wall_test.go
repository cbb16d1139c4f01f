package proxy

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhichHostsAreReached(t *testing.T) {
	const dial, refused = "dial " + public + ":80", http.StatusForbidden
	for _, c := range []struct {
		open, host string
		status     int
		took       []string
		says       string
	}{
		{"open.test", "OPEN.test.:80", 200, []string{"lookup open.test", dial}, ""},
		{"open.test", "new.test:80", 200, []string{"ask new.test", "lookup new.test", dial}, ""},
		{"open.test", "open.test:22", 200, []string{"ask open.test:22", "lookup open.test", "dial " + public + ":22"}, ""},
		{"open.test", "denied.test:80", refused, []string{"ask denied.test"}, "ann denied it"},
		{"open.test", "inside.test:80", refused, []string{"ask inside.test", "lookup inside.test"}, "private"},
		{"open.test", "quiet.test:80", refused, nil, "works without it"},
		{"*", "inside.test:80", refused, []string{"lookup inside.test"}, "private"},
		{"*", "node.test:80", refused, []string{"lookup node.test"}, "the node's own"},
		{"*", "loop.test:80", refused, []string{"lookup loop.test"}, "sandbox.ports"},
		{"*", "mixed.test:80", 200, []string{"lookup mixed.test", dial}, ""},
		{"*", "two.test:443", 200, []string{"lookup two.test", "dial [2001:db8::1]:443", "dial " + public + ":443"}, ""},
		{"*", "0x7f.1:80", http.StatusBadRequest, nil, ""},
		{"*", "2130706433:80", http.StatusBadRequest, nil, ""},
		{"*", "absent.test:80", http.StatusBadGateway, []string{"lookup absent.test"}, ""},
		{"open.test", "localhost:5432", refused, nil, "sandbox.ports"},
		{"*.test", "inside.test:80", 200, []string{"lookup inside.test", "dial 10.1.2.3:80"}, ""},
		{"10.1.2.3:81", "10.1.2.3:81", 200, []string{"dial 10.1.2.3:81"}, ""},
		{"10.1.2.3:81", "10.1.2.3:82", refused, nil, "private"},
	} {
		for _, line := range []string{"CONNECT %s", "GET http://%s/path"} {
			line = fmt.Sprintf(line, c.host)
			t.Run(c.open+" "+line, func(t *testing.T) {
				t.Parallel()
				want := slices.Clone(c.took)
				r := newRig(t, Config{Open: open(c.open), Models: Models{Quiet: open("quiet.test")}}, echo)
				response := r.connect().begin(line, "")
				require.Equal(t, c.status, response.StatusCode, response.Status)
				took := r.took()
				if c.status == refused {
					body, _ := io.ReadAll(response.Body)
					for _, words := range []string{"network wall", "sandbox.hosts", c.says} {
						assert.Contains(t, response.Status, words)
						assert.Contains(t, string(body), words)
					}
					assert.Empty(t, response.Header.Get("X-Injected"))
					if c.host != "quiet.test:80" {
						want = append(want, "notice "+strings.TrimSpace(string(body)))
					}
				}
				assert.Equal(t, want, took)
			})
		}
	}
}

func TestAPrivateAddressIsRefusedWithNoQuestion(t *testing.T) {
	r := newRig(t, Config{}, echo)
	for _, address := range []string{
		"127.0.0.2", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "0.1.2.3",
		"224.0.0.1", "255.255.255.255", nodes, "[::]", "[::1]", "[fe80::1]", "[fd00::1]", "[ff02::1]", "[::10.0.0.1]",
		"[::ffff:10.0.0.1]", "[64:ff9b::10.0.0.1]", "[64:ff9b::" + nodes + "]", "[64:ff9b:1::1]", "[2002:7f00:1::]",
	} {
		assert.Equal(t, http.StatusForbidden, r.connect().begin("CONNECT "+address+":443", "").StatusCode, address)
	}
	assert.Empty(t, slices.DeleteFunc(r.took(), func(s string) bool { return strings.HasPrefix(s, "notice") }))
	assert.Equal(t, http.StatusOK, r.connect().begin("CONNECT [64:ff9b::"+public+"]:443", "").StatusCode)
}

func TestPeopleHearOfAHostOnce(t *testing.T) {
	r := newRig(t, Config{}, echo)
	r.wall.gate.Ask = nil
	for _, line := range []string{"CONNECT new.test:443", "GET http://NEW.test/", "CONNECT new.test:443"} {
		assert.Equal(t, http.StatusForbidden, r.connect().begin(line, "").StatusCode)
	}
	assert.Equal(t, []string{"notice Belay's network wall refused new.test: it is not open, and no one can be asked. " +
		"To open it, add it to sandbox.hosts."}, r.took())
}

func TestARedirectGoesBackToTheClient(t *testing.T) {
	r := newRig(t, Config{Open: open("open.test")}, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "open.test/a%2Fb?c;d", r.Host+r.RequestURI)
		http.Redirect(w, r, "http://denied.test/", http.StatusFound)
	})
	c := r.connect()
	response, _ := c.do("GET http://open.test/a%2Fb?c;d", "")
	require.Equal(t, http.StatusFound, response.StatusCode)
	assert.Equal(t, http.StatusForbidden, c.begin("GET "+response.Header.Get("Location"), "").StatusCode)
}

func TestATunnelEndsWithTheEnvironment(t *testing.T) {
	r := newRig(t, Config{Open: open("open.test")}, echo)
	tunnel, idle := r.connect(), r.connect()
	require.Equal(t, http.StatusOK, tunnel.begin("CONNECT open.test:443", "").StatusCode)
	_, body := tunnel.do("GET /inside", "")
	assert.Equal(t, "other.test/inside", body)
	idle.do("GET /", "")

	r.end()
	for _, c := range []client{tunnel, idle} {
		_, err := c.buffered.ReadByte()
		assert.ErrorIs(t, err, io.EOF)
	}
}

func TestGitIsServedHoweverTheProxyIsAddressed(t *testing.T) {
	r := newRig(t, Config{Gate: Gate{Git: http.HandlerFunc(echo)}}, echo)
	tunnel := r.connect()
	require.Equal(t, http.StatusOK, tunnel.begin("CONNECT "+r.address, "").StatusCode)
	for c, line := range map[client]string{
		r.connect(): "GET /git/a", r.connect(): "GET http://" + r.address + "/git/a", tunnel: "GET /git/a",
	} {
		_, body := c.do(line, "")
		assert.True(t, strings.HasSuffix(body, "/git/a"), "%s: %s", line, body)
	}
	assert.Equal(t, http.StatusNotFound, r.connect().begin("GET /other", "").StatusCode)
	assert.Empty(t, r.took())
}

func TestHeadersAndConnectionsAreBounded(t *testing.T) {
	r := newRig(t, Config{}, echo)
	large := r.connect()
	response := large.begin("GET /", "", "X: "+strings.Repeat("x", mostHeaderBytes+8<<10))
	assert.Equal(t, http.StatusRequestHeaderFieldsTooLarge, response.StatusCode)

	r = newRig(t, Config{}, echo)
	for range mostConnections - 1 {
		r.slots <- struct{}{}
	}
	last := r.connect()
	last.do("GET /", "")
	assert.Len(t, r.slots, mostConnections)
	require.NoError(t, last.Close())
	assert.Equal(t, http.StatusNotFound, r.connect().begin("GET /", "").StatusCode, "it gets the slot that was given back")
}

func TestTheCompanysProxy(t *testing.T) {
	const address, viaIt = "http://ann:pass%40word@company.test:8080", "dial company.test:8080" //nolint:gosec // It is made up.
	credentials := base64.StdEncoding.EncodeToString([]byte("ann:pass@word"))
	config := Config{Open: open("*"), Environ: []string{"https_proxy=" + address, "HTTP_PROXY=" + address, "NO_PROXY=open.test"}}
	r := newRig(t, config, func(w http.ResponseWriter, r *http.Request) {
		given := r.Header.Get("Proxy-Authorization")
		switch {
		case r.Host == "open.test":
			assert.Empty(t, given)
		case strings.HasPrefix(r.Host, "denied.test"):
			http.Error(w, "you sent "+given, http.StatusForbidden)
		default:
			assert.Equal(t, "Basic "+credentials, given)
		}
	})

	// The node cannot resolve this one.
	for _, line := range []string{"CONNECT absent.test:443", "GET http://absent.test/"} {
		assert.Equal(t, http.StatusOK, r.connect().begin(line, "", "Proxy-Authorization: Basic b3du").StatusCode)
		assert.Equal(t, []string{"lookup absent.test", viaIt}, r.took())
	}
	r.connect().do("GET http://open.test/", "")
	assert.Equal(t, []string{"lookup open.test", "dial " + public + ":80"}, r.took())
	for _, line := range []string{"CONNECT inside.test:443", "GET http://inside.test/", "CONNECT 10.0.0.1:443"} {
		assert.Contains(t, r.connect().begin(line, "").Status, "403 Belay's network wall")
		assert.NotContains(t, r.took(), viaIt)
	}
	for _, line := range []string{"CONNECT denied.test:443", "GET http://denied.test/", "TRACE http://new.test/"} {
		response, body := r.connect().do(line, "")
		assert.GreaterOrEqual(t, response.StatusCode, http.StatusBadRequest)
		assert.NotContains(t, response.Status+body, credentials)
	}
}
