package harness

import (
	"encoding/binary"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// Image is a copy of a server's streams, each with its consumers.
type Image string

func (s *Server) streamsDir() string {
	s.tb.Helper()
	journals, err := filepath.Glob(filepath.Join(s.options.StoreDir, "jetstream", "*", "streams", contracts.StreamEvents))
	require.NoError(s.tb, err)
	require.Len(s.tb, journals, 1)
	return filepath.Dir(journals[0])
}

// Copy copies the files of a running server, as a power cut might leave them.
func (s *Server) Copy() Image {
	s.tb.Helper()
	for try := 0; ; try++ {
		dir := s.tb.TempDir()
		// The server replaces some files as they are read.
		if err := os.CopyFS(dir, os.DirFS(s.streamsDir())); err == nil || try == 20 {
			require.NoError(s.tb, err)
			return Image(dir)
		}
	}
}

// Streams lists all that the image has.
func (i Image) Streams() []string {
	paths, _ := filepath.Glob(filepath.Join(string(i), "*")) // The pattern is sound.
	for n, path := range paths {
		paths[n] = filepath.Base(path)
	}
	return paths
}

// RollBack gives streams of a stopped server the files that they had in an image.
func (s *Server) RollBack(to Image, streams ...string) {
	s.tb.Helper()
	s.lossy = true
	dir := s.streamsDir()
	for _, stream := range streams {
		require.NoError(s.tb, os.RemoveAll(filepath.Join(dir, stream)))
		require.NoError(s.tb, os.CopyFS(filepath.Join(dir, stream), os.DirFS(filepath.Join(string(to), stream))))
	}
}

// CutJournals truncates the block file of a stopped server's journals in the middle of the
// commit after the first keep. With index, the server still has its note of the last
// sequence, and does not give the lost ones out again.
func (s *Server) CutJournals(keep int, index bool) {
	s.tb.Helper()
	s.lossy = true
	dir := filepath.Join(s.streamsDir(), contracts.StreamEvents, "msgs")
	block, err := os.ReadFile(filepath.Join(dir, "1.blk"))
	require.NoError(s.tb, err)
	const hasHeaders, torn = 1 << 31, 10
	end := 0
	for range keep { // A record starts with its length.
		end += int(binary.LittleEndian.Uint32(block[end:]) &^ hasHeaders)
	}
	require.Less(s.tb, end, len(block), "there is no commit to lose")
	require.NoError(s.tb, os.Truncate(filepath.Join(dir, "1.blk"), int64(end+torn)))
	if !index {
		require.NoError(s.tb, os.RemoveAll(filepath.Join(dir, "index.db")))
	}
}

// PurgeJournal removes all of the thread's commits, as `nats stream purge --subject` does.
func (t *Thread) PurgeJournal() {
	t.d.tb.Helper()
	t.d.NATS.lossy = true
	only := jetstream.WithPurgeSubject(contracts.EventsSubject(t.Ref))
	require.NoError(t.d.tb, t.d.stream(contracts.StreamEvents).Purge(t.d.tb.Context(), only))
	t.events = nil
}

// RestartNATS stops the server under the running services, calls during, and starts it again.
func (d *Deployment) RestartNATS(during func()) {
	d.tb.Helper()
	d.NATS.Stop()
	during()
	d.NATS.Start()
	require.NoError(d.tb, d.Conn.FlushTimeout(Patience))
}
