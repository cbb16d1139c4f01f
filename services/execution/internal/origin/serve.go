package origin

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/internal/git"
)

// route takes a path apart into a repository's address and what is asked of that.
var route = regexp.MustCompile(`^(.+?)/(info/refs|git-upload-pack|git-receive-pack|info/lfs/.+)$`)

var errPush = errors.New("nothing can be pushed from Belay's sandbox: commit the work, " +
	"and a person takes it from there with `belay export`")

// ServeHTTP speaks the reading half of git's protocol over HTTP, and of Git LFS's.
func (r *Relay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	rest, isOwn := strings.CutPrefix(req.URL.Path, r.path)
	parts := route.FindStringSubmatch(rest)
	if !isOwn || parts == nil {
		http.Error(w, "this path is only for git to fetch from", http.StatusNotFound)
		return
	}
	url, asked := parts[1], parts[2]
	refuse := func(status int, err error) { http.Error(w, err.Error(), status) } // Git shows plain text.
	lfs, isLFS := strings.CutPrefix(asked, "info/lfs/")
	if isLFS {
		refuse = func(status int, err error) { answerLFS(w, status, lfsFailure{Message: err.Error()}) }
	}
	o, commits := r.find(url)
	var err error
	switch {
	case o == nil && (strings.HasPrefix(url, "https://") || strings.HasPrefix(url, "http://")):
		// It only begins like one that is served. The guest asks for that host as for any other.
		w.Header().Set("Location", strings.TrimSuffix(url+"/"+asked+"?"+req.URL.RawQuery, "?"))
		w.WriteHeader(http.StatusTemporaryRedirect)
	case asked == "git-receive-pack", req.URL.Query().Get("service") == "git-receive-pack":
		err = errPush
	case o == nil:
		err = r.refusal(url)
	case isLFS:
		err = r.serveLFS(w, req, o, lfs)
	case !strings.Contains(req.Header.Get("Git-Protocol"), "version=2"):
		err = errors.New("only version 2 of git's protocol passes Belay's sandbox: leave protocol.version unset")
	case asked == "info/refs":
		err = r.greet(req.Context(), w, o, commits)
	default:
		err = r.uploadPack(w, req, o)
	}
	if err != nil {
		refuse(http.StatusForbidden, err)
	}
}

// greet begins each fetch, and brings the mirror up to date for it.
func (r *Relay) greet(ctx context.Context, w http.ResponseWriter, o *Origin, commits []string) error {
	var has listing
	err := o.withMirror(ctx, func(m *mirror) error {
		has = m.listing
		// Anyone can write an address in .gitmodules. Only who has seen the repository knows its commits.
		for _, commit := range commits {
			if _, err := m.find(ctx, commit); err == nil {
				return nil
			}
		}
		if len(commits) > 0 {
			return fmt.Errorf("the submodule %s lacks its commit %s: push that, or name the repository "+
				"in node %s's execution.repositories", o.workspace.Repo, commits[0], r.mirrors.node)
		}
		return nil
	})
	if err == nil {
		err = r.fetched(ctx, o, has)
	}
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
	return o.upload(ctx, w, nil, "--advertise-refs")
}

// upload has git answer from the mirror. It takes no lock, or a slow guest would hold up other threads.
func (o *Origin) upload(ctx context.Context, w io.Writer, request io.Reader, options ...string) error {
	server := o.reader().With("GIT_PROTOCOL=version=2",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=uploadpack.allowFilter", "GIT_CONFIG_VALUE_0=true")
	args := slices.Concat([]string{"upload-pack", "--stateless-rpc"}, options, []string{"."})
	return server.Stream(ctx, w, request, args...)
}

// uploadPack answers one command of a fetch.
func (r *Relay) uploadPack(w http.ResponseWriter, req *http.Request, o *Origin) error {
	ctx := req.Context()
	r.mu.Lock()
	has, greeted := r.listings[o.address]
	r.mu.Unlock()
	if !greeted {
		return errors.New("a fetch begins with info/refs")
	}
	body, err := readBody(req)
	if err != nil {
		return err
	}
	lines := packets(body)
	w.Header().Set("Content-Type", "application/x-git-upload-pack-result")
	if slices.Contains(lines, "command=ls-refs") {
		has.write(w, arguments(lines, "ref-prefix "))
		return nil
	}
	if err := o.obtain(ctx, arguments(lines, "want ")); err != nil {
		// By now git shows only a packet of this kind.
		writePacket(w, "ERR "+err.Error())
		return nil //nolint:nilerr // It has been reported.
	}
	_ = o.upload(ctx, w, bytes.NewReader(body)) // Git tells the guest itself, which also notices a pack's missing end.
	return nil
}

// obtain fetches what no branch or tag has brought to the mirror, such as a pull request.
func (o *Origin) obtain(ctx context.Context, ids []string) error {
	ids = slices.DeleteFunc(ids, func(id string) bool { return !git.IsID(id) })
	lacking, err := missing(ctx, o.reader(), ids)
	if err != nil || len(lacking) == 0 {
		return err
	}
	return o.withMirror(ctx, func(m *mirror) error {
		if m.isPartial() {
			return m.copyObjects(ctx, lacking...)
		}
		const perCommand = 1000
		for some := range slices.Chunk(lacking, perCommand) {
			if err := m.fetch(ctx, some...); err != nil {
				return err
			}
		}
		return nil
	})
}

// readBody takes a request of git's or of Git LFS's.
func readBody(req *http.Request) (_ []byte, err error) {
	const most = 32 << 20
	body := req.Body
	if req.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	return io.ReadAll(http.MaxBytesReader(nil, body, most))
}

// packets returns the lines of a request. Each has its length before it, in four hexadecimal digits.
func packets(body []byte) (lines []string) {
	for len(body) >= 4 {
		length, err := strconv.ParseUint(string(body[:4]), 16, 16)
		end := max(int(length), 4) // The lesser lengths are marks.
		if err != nil || end > len(body) {
			break
		}
		lines, body = append(lines, strings.TrimSuffix(string(body[4:end]), "\n")), body[end:]
	}
	return lines
}

func writePacket(w io.Writer, line string) { fmt.Fprintf(w, "%04x%s\n", len(line)+5, line) }

func arguments(lines []string, keyword string) (values []string) {
	for _, line := range lines {
		if value, ok := strings.CutPrefix(line, keyword); ok {
			values = append(values, value)
		}
	}
	return values
}

// write answers ls-refs with the source's own refs. The mirror has only its branches and tags, and not its HEAD.
func (l listing) write(w io.Writer, prefixes []string) {
	for _, name := range slices.Sorted(maps.Keys(l.ids)) {
		begins := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if len(prefixes) > 0 && !slices.ContainsFunc(prefixes, begins) {
			continue
		}
		line := l.ids[name] + " " + name
		if name == "HEAD" && l.head != "" {
			line += " symref-target:refs/heads/" + l.head
		}
		if commit := l.peeled[name]; commit != "" {
			line += " peeled:" + commit
		}
		writePacket(w, line)
	}
	fmt.Fprint(w, "0000")
}
