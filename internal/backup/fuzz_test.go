package backup

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/fixture"
)

// Whatever a file's records are, it is refused as unusable, or it can be read
// again for the restore. They are zipped here, or the checksum would refuse them all.
func FuzzArchive(f *testing.F) {
	for _, stored := range fixture.Read(f, "testdata/backups.txt") {
		file, err := newReader(strings.NewReader(stored.Bytes))
		require.NoError(f, err)
		records, err := io.ReadAll(file.from)
		require.NoError(f, err)
		f.Add(records)
		f.Add(records[:len(records)/2])
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		var file bytes.Buffer
		w, err := newWriter(&file)
		require.NoError(t, err)
		_, err = w.Write(records)
		require.NoError(t, err)
		require.NoError(t, w.Close())

		archive, err := Open(bytes.NewReader(file.Bytes()))
		if err != nil {
			require.ErrorIs(t, err, ErrUnusable)
			return
		}
		require.NoError(t, archive.walk(func(record, io.Reader) error { return nil }))
		_, err = Open(bytes.NewReader(file.Bytes()[:file.Len()-1]))
		require.ErrorIs(t, err, ErrUnusable, "without its last byte")
	})
}
