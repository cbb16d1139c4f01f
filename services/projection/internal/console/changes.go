package console

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/relay"
)

// longestPatch is how much of a patch is read for a page.
const longestPatch = 8 << 20

// changed is what the page of changes shows.
type changed struct {
	Thread contracts.Thread
	Query  contracts.ChangesQuery
	contracts.Changes
	Patch patch
	// Total is of all the files, also of those that the patch was cut before.
	Total total
	// Cut is set if the patch goes on after what was read.
	Cut bool
	// Problem says why there is no patch.
	Problem string
}

type total struct{ Files, Added, Removed int }

// changes puts the patch in the frame, and not in a region, so that git runs once
// for each load of the page, and never for its stream.
func (c *console) changes(r *http.Request) view {
	ref := refIn(r)
	shown := changed{Query: contracts.ChangesQuery{Child: r.FormValue("child"), Run: r.FormValue("run")}}
	return func(ctx context.Context, p *page) (err error) {
		if no := ref.Check(); no != nil {
			return no
		}
		if shown.Thread, err = c.models.Thread(ctx, ref, shown.Query.Child); err != nil || wantsStream(r) {
			return err
		}
		err = c.readChanges(ctx, &shown)
		switch no, refused := errors.AsType[*contracts.Refusal](err); {
		case refused:
			shown.Problem = no.Detail
		case errors.Is(err, client.ErrUnavailable):
			shown.Problem = err.Error()
		case err != nil:
			return err
		}
		p.Frame, p.Title, p.Data = "changes", "Changes of "+cmp.Or(shown.Thread.Title, ref.Thread), shown
		return nil
	}
}

func (c *console) readChanges(ctx context.Context, shown *changed) error {
	ref := shown.Thread.Ref
	project, err := client.New(c.bus.Conn, ref.Project)
	if err != nil {
		return err
	}
	if shown.Changes, err = project.Changes(ctx, ref.Thread, shown.Query); err != nil || shown.Empty() {
		return err
	}
	var text beginning
	err = relay.Git(ctx, c.pools, func(ctx context.Context) error {
		files, err := project.Stat(ctx, ref.Thread, shown.Changes)
		if err != nil {
			return err
		}
		for _, f := range files {
			shown.Total = total{shown.Total.Files + 1, shown.Total.Added + f.Added, shown.Total.Removed + f.Removed}
		}
		return project.Diff(ctx, &text, ref.Thread, shown.Changes)
	})
	if err != nil && !text.cut {
		return err
	}
	shown.Patch, shown.Cut = parsePatch(text.kept.String()), text.cut
	return nil
}

// beginning takes longestPatch bytes, and then fails.
type beginning struct {
	kept bytes.Buffer
	cut  bool
}

func (b *beginning) Write(part []byte) (int, error) {
	n, _ := b.kept.Write(part[:min(len(part), longestPatch-b.kept.Len())])
	if n < len(part) {
		b.cut = true
		return n, errors.New("the page has enough of the patch")
	}
	return n, nil
}

// Download is the address of these changes as a diff, or as an export in a format.
func (c changed) Download(format string) string {
	if format == "diff" {
		return withQuery(apiAddress(c.Thread.Ref, "diff"), "child", c.Query.Child, "run", c.Query.Run)
	}
	return withQuery(apiAddress(c.Thread.Ref, "export"), "child", c.Query.Child, "run", c.Query.Run, "format", format)
}

// What a page shows of a patch. The rest is for the download.
const (
	mostFiles     = 300
	mostFileLines = 1000
	mostLines     = 5000
	mostBytes     = 512 << 10
	longestLine   = 2000
)

// patch is git's output, by file.
type patch struct {
	Files []*patchedFile
	// Count includes the files that are left out.
	Count        int
	lines, bytes int
}

type patchedFile struct {
	Path string
	// Facts are what the lines do not show, such as that it is new.
	Facts          []string
	Added, Removed int
	Lines          []diffLine
	// Unshown counts the lines after those.
	Unshown int
}

func parsePatch(text string) (p patch) {
	var file *patchedFile
	inHunks := false
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		// Content cannot pass for this line, as each of its own begins with a sign or a space.
		names, begins := strings.CutPrefix(line, "diff --git ")
		switch {
		case begins:
			file, inHunks = &patchedFile{Path: pathIn(names)}, false
			p.Count++
			if p.Count <= mostFiles {
				p.Files = append(p.Files, file)
			}
		case file == nil, line == "":
		case inHunks, strings.HasPrefix(line, "@@"):
			inHunks = true
			p.addLine(file, line)
		default:
			file.readHeader(line)
		}
	}
	return p
}

func (p *patch) addLine(file *patchedFile, line string) {
	switch line[0] {
	case '+':
		file.Added++
	case '-':
		file.Removed++
	}
	if len(file.Lines) == mostFileLines || p.lines == mostLines || p.bytes >= mostBytes {
		file.Unshown++
		return
	}
	line = contracts.Abridge(line, longestLine)
	p.lines, p.bytes = p.lines+1, p.bytes+len(line)
	file.Lines = append(file.Lines, diffLine{lineKinds[line[0]], line})
}

var modes = map[string]string{"100755": "executable", "120000": "symbolic link", "160000": "submodule"}

func (f *patchedFile) readHeader(line string) {
	if mode, is := strings.CutPrefix(line, "new file mode "); is {
		f.Facts = append(f.Facts, strings.TrimSpace("new "+modes[mode]))
	} else if path, is := strings.CutPrefix(line, "rename from "); is {
		f.Facts = append(f.Facts, "was "+unquoted(path))
	} else if path, is := strings.CutPrefix(line, "rename to "); is {
		f.Path = unquoted(path)
	}
	switch {
	case strings.HasPrefix(line, "deleted file "):
		f.Facts = append(f.Facts, "deleted")
	case line == "new mode 100755":
		f.Facts = append(f.Facts, "now executable")
	case line == "new mode 100644":
		f.Facts = append(f.Facts, "no longer executable")
	case strings.HasPrefix(line, "Binary files "), line == "GIT binary patch":
		f.Facts = append(f.Facts, "binary")
	}
}

// pathIn reads "a/PATH b/PATH", where PATH may have spaces. If the two differ, a
// later line has the new one.
func pathIn(names string) string {
	return strings.Replace(unquoted(names[:len(names)/2]), "a/", "", 1)
}

// unquoted keeps git's escapes for a path that could not be told from another without them.
func unquoted(path string) string {
	bare, err := strconv.Unquote(path)
	if err != nil || path[0] != '"' || !utf8.ValidString(bare) || strings.ContainsAny(bare, "\n\t") {
		return path
	}
	return bare
}
