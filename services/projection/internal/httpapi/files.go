package httpapi

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/relay"
)

func object(ctx context.Context, c *call, _ none) error {
	name := c.r.PathValue("object")
	if name == "" {
		return contracts.Refuse(contracts.CodeInvalid,
			`the path names no object: add the "object" of an attachment or an output`)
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
	return contracts.Refuse(contracts.CodeInvalid, "format is %q: use patch or bundle",
		contracts.Abridge(query.Format, contracts.MaxName))
}

// formatter writes changes in one of the ways that git has.
type formatter func(c *client.Client, ctx context.Context, w io.Writer, thread string, changes contracts.Changes) error

func (c *call) downloadChanges(ctx context.Context, query contracts.ChangesQuery, ext string, write formatter) error {
	found, err := changes(ctx, c, query)
	if err != nil {
		return err
	}
	name := strings.Join(strings.Fields(c.ref.Thread+" "+query.Child+" "+query.Run), "-") + "." + ext
	return relay.Git(ctx, c.pools, func(ctx context.Context) error {
		return c.download(name, func(w io.Writer) error { return write(c.client, ctx, w, c.ref.Thread, found) })
	})
}

// download answers with a file. The name may be empty.
//
// A diff, an export or an object is always an `application/octet-stream` attachment and never a page, because an
// agent chose the bytes. A failure within the first 32 KiB is a problem like any other. After that the replica
// breaks the connection. A download does not say what is unsaved: `changes` does.
func (c *call) download(name string, write func(io.Writer) error) error {
	file := &fileAnswer{call: c, name: name}
	// The buffer also lets a failure near the start still be a problem with its cause.
	buffer := bufio.NewWriterSize(file, admission.Piece)
	err := write(buffer)
	if err == nil {
		err = buffer.Flush()
	}
	switch {
	case err == nil:
		file.begin() // It may be empty.
	case file.begun:
		c.log.Warn("a download was cut short", "route", c.r.Pattern, "error", err)
		panic(http.ErrAbortHandler) // Only a broken connection tells the client that it lacks a part.
	}
	return err
}

// fileAnswer leaves the headers alone until there is content.
type fileAnswer struct {
	call  *call
	name  string
	begun bool
}

func (f *fileAnswer) begin() {
	disposition := "attachment"
	if f.name != "" {
		disposition = mime.FormatMediaType(disposition, map[string]string{"filename": f.name})
	}
	f.call.w.Header().Set("Content-Type", mediaBytes)
	f.call.w.Header().Set("Content-Disposition", disposition)
	f.begun = true
}

func (f *fileAnswer) Write(part []byte) (int, error) {
	if !f.begun {
		f.begin()
	}
	return f.call.Write(part)
}
