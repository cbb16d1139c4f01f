package httpapi

import (
	"context"
	"io"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/relay"
)

func changes(ctx context.Context, c *call, query contracts.ChangesQuery) (contracts.Changes, error) {
	return c.client.Changes(ctx, c.ref.Thread, query)
}

func diff(ctx context.Context, c *call, query contracts.ChangesQuery) error {
	return c.downloadChanges(ctx, query, "diff", (*client.Client).Diff)
}

type exportQuery struct {
	contracts.ChangesQuery
	// Format is patch, which is the default, or bundle.
	Format string `json:"format,omitempty"`
}

func export(ctx context.Context, c *call, query exportQuery) error {
	switch strings.ToLower(strings.TrimSpace(query.Format)) {
	case "", "patch":
		return c.downloadChanges(ctx, query.ChangesQuery, "patch", (*client.Client).Patch)
	case "bundle":
		return c.downloadChanges(ctx, query.ChangesQuery, "bundle", (*client.Client).Bundle)
	}
	return contracts.Refuse(contracts.CodeInvalid, "format is %q: use patch or bundle", contracts.Abridge(query.Format, contracts.MaxName))
}

// form writes changes in one of the ways that git has.
type form func(c *client.Client, ctx context.Context, w io.Writer, thread string, changes contracts.Changes) error

func (c *call) downloadChanges(ctx context.Context, query contracts.ChangesQuery, extension string, write form) error {
	found, err := changes(ctx, c, query)
	if err != nil {
		return err
	}
	name := strings.Join(strings.Fields(c.ref.Thread+" "+query.Child+" "+query.Run), "-") + "." + extension
	return relay.Git(ctx, c.pools, func(ctx context.Context) error {
		return c.download(name, func(w io.Writer) error { return write(c.client, ctx, w, c.ref.Thread, found) })
	})
}
