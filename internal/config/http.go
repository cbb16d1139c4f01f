package config

import (
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// DefaultHTTPPort is where the API and the console are served unless another port is named.
const DefaultHTTPPort = 8420

// HTTP configures the API and the console, which projection serves.
type HTTP struct {
	// Listen is a host and a port.
	Listen string `yaml:"listen"`
	// URL is the origin that clients use, in the form that browsers send it.
	URL     string `yaml:"url,omitempty"`
	TLSCert string `yaml:"tls_cert,omitempty"`
	TLSKey  string `yaml:"tls_key,omitempty"`
	// SessionTTL is how long a sign-in lasts.
	SessionTTL time.Duration `yaml:"session_ttl"`
	Tokens     []Token       `yaml:"tokens,omitempty"`
	OIDC       *OIDC         `yaml:"oidc,omitempty"`
}

// DefaultHTTP returns what an empty http section gives.
func DefaultHTTP() HTTP {
	return HTTP{Listen: "127.0.0.1:" + strconv.Itoa(DefaultHTTPPort), SessionTTL: 12 * time.Hour}
}

// OnLoopback reports whether only this machine can connect.
func (h HTTP) OnLoopback() bool {
	host, _, _ := net.SplitHostPort(h.Listen)
	return IsLoopback(host)
}

// IsLoopback reports whether a host, without a port, always means this machine.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

func (c *Config) readHTTP(v value) error {
	h := DefaultHTTP()
	c.HTTP = &h
	err := v.secretSection(keys{
		"listen":      h.readListen,
		"url":         h.readURL,
		"tls_cert":    folder(&h.TLSCert),
		"tls_key":     h.readTLSKey,
		"session_ttl": duration(&h.SessionTTL, time.Second),
		"tokens":      h.readTokens,
		"oidc":        h.readOIDC,
	})
	switch {
	case err != nil:
		return err
	case (h.TLSCert == "") != (h.TLSKey == ""):
		return v.errorf("give both `tls_cert` and `tls_key`, or neither")
	case h.TLSCert != "" && strings.HasPrefix(h.URL, "http:"):
		return v.errorf("with `tls_cert`, only TLS is served: start `url` with https://")
	case h.URL == "" && !h.OnLoopback():
		return v.errorf("other machines can reach %s: add `url` with the address that they use, such as https://belay.example.com", h.Listen)
	}
	return nil
}

func (h *HTTP) readListen(v value) error {
	h.Listen = v.word()
	_, port, _ := net.SplitHostPort(h.Listen) // There is no port if it fails.
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || strings.ContainsAny(h.Listen, "/@ ") {
		return v.errorf("give a host and a port from 1 to 65535, such as 127.0.0.1:8420, or \":8420\" for every interface")
	}
	return nil
}

func (h *HTTP) readURL(v value) error {
	u, ok := webAddress(v.word())
	if !ok || strings.Trim(u.Path, "/") != "" {
		return v.errorf("give a scheme and a host with no path, such as https://belay.example.com")
	}
	usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	h.URL = u.Scheme + "://" + strings.TrimSuffix(u.Host, usualPort)
	return nil
}

// readTLSKey does not quote what it refuses, which may be the key itself.
func (h *HTTP) readTLSKey(v value) error {
	if folder(&h.TLSKey)(v) != nil {
		return v.errorf("give the absolute path of the key's file")
	}
	return nil
}

// webAddress reads a URL that has no credentials, query or fragment.
func webAddress(typed string) (*url.URL, bool) {
	u, err := url.Parse(typed)
	return u, err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" &&
		u.User == nil && !strings.ContainsAny(typed, "?#")
}
