package checkpoint

import (
	"bytes"
	"context"
	"io"

	"github.com/belay-run/belay/contracts"
)

// InParts is the Source for checkpoints that stay on a node, which ask reads piece by piece.
func InParts(ask func(context.Context, contracts.PartQuery) (contracts.Part, error)) Source {
	return func(ctx context.Context, commit string) (io.ReadCloser, error) {
		return io.NopCloser(&parts{next: func(offset uint64) (contracts.Part, error) {
			return ask(ctx, contracts.PartQuery{Commit: commit, Offset: offset})
		}}), nil
	}
}

type parts struct {
	next   func(offset uint64) (contracts.Part, error)
	part   bytes.Reader
	offset uint64
}

func (p *parts) Read(into []byte) (int, error) {
	if p.part.Len() == 0 {
		part, err := p.next(p.offset)
		if err != nil {
			return 0, err
		}
		p.part.Reset(part.Data)
		p.offset += uint64(len(part.Data))
	}
	return p.part.Read(into)
}
