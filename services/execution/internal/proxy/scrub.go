package proxy

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
)

// scrub puts stars in place of the secrets in a response's headers and body. Lengths stay the same.
func scrub(r *http.Response, secrets ...string) {
	s := &scrubber{ReadCloser: r.Body}
	for _, secret := range secrets {
		if secret == "" {
			continue
		}
		s.secrets = append(s.secrets, []byte(secret))
		for _, values := range r.Header {
			for i, value := range values {
				if strings.Contains(value, secret) {
					values[i] = strings.ReplaceAll(value, secret, strings.Repeat("*", len(secret)))
				}
			}
		}
	}
	r.Body = s
}

// scrubber holds back only an end that may begin a secret. An event ends in a line break, so it never waits.
type scrubber struct {
	io.ReadCloser
	secrets [][]byte
	// pending has been read. Its first ready bytes can be passed on.
	pending []byte
	ready   int
	err     error
}

func (s *scrubber) Read(p []byte) (int, error) {
	for s.ready == 0 && s.err == nil && len(p) > 0 {
		var n int
		n, s.err = s.ReadCloser.Read(p)
		s.pending = append(s.pending, p[:n]...)
		s.ready = len(s.pending)
		for _, secret := range s.secrets {
			if bytes.Contains(s.pending, secret) {
				s.pending = bytes.ReplaceAll(s.pending, secret, bytes.Repeat([]byte("*"), len(secret)))
			}
			for from := max(len(s.pending)-len(secret), 0); from < s.ready && s.err == nil; from++ {
				if bytes.HasPrefix(secret, s.pending[from:]) {
					s.ready = from
				}
			}
		}
	}
	n := copy(p, s.pending[:s.ready])
	s.pending, s.ready = slices.Delete(s.pending, 0, n), s.ready-n
	if s.ready > 0 {
		return n, nil
	}
	return n, s.err
}
