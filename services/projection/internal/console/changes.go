package console

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"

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
	ref := contracts.Ref{Project: r.PathValue("project"), Thread: r.PathValue("thread")}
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
