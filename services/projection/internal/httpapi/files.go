package httpapi

import (
	"bytes"
	"context"
	"io"

	"github.com/belay-run/belay/contracts"
)

func object(ctx context.Context, c *call, _ none) error {
	name := c.r.PathValue("object")
	if name == "" {
		return contracts.Refuse(contracts.CodeInvalid, `the path names no object: add the "object" of an attachment or an output`)
	}
	content, err := c.client.Open(ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return c.download("", func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

type attachQuery struct {
	// Name is the file name that the agent sees.
	Name      string `json:"name,omitempty"`
	MediaType string `json:"media_type,omitempty"`
}

func attach(ctx context.Context, c *call, query attachQuery) (contracts.Attachment, error) {
	content, err := c.body(contracts.MaxAttachment, "put the file in the workspace instead")
	if err != nil {
		return contracts.Attachment{}, err
	}
	attachment, err := c.client.Attach(ctx, c.ref.Thread, query.Name, bytes.NewReader(content))
	attachment.MediaType = query.MediaType
	return attachment, err
}
