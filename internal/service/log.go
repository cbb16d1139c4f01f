package service

import (
	"io"
	"log/slog"
	"regexp"
	"sync"
)

// newLog returns a service's logger.
func newLog(to io.Writer, name string) *slog.Logger {
	return slog.New(slog.NewJSONHandler(to, &slog.HandlerOptions{ReplaceAttr: redact})).With("service", name)
}

var userinfo = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^\s/]*@`) })

// redact takes the credentials out of the URLs that an error
// quotes. Libraries word their errors as they like.
func redact(_ []string, a slog.Attr) slog.Attr {
	if err, ok := a.Value.Any().(error); ok {
		return slog.String(a.Key, userinfo().ReplaceAllString(err.Error(), "://***@"))
	}
	return a
}
