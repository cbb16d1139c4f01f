package blob_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/pkg/blob"
)

func TestAnUploadIsRepeatedOnlyIfItGotNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		full, tries := errors.New("the store is full"), 0
		err := blob.Upload(ctx, 1000, func(ctx context.Context) error {
			if tries++; tries > 1 {
				return full
			}
			<-ctx.Done()
			return nats.ErrTimeout
		})
		require.ErrorIs(t, err, full)
		require.Equal(t, 2, tries)
	})
}
