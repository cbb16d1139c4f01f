package harness

import (
	"bytes"
	"io/fs"
	"os"
	"strings"

	"github.com/stretchr/testify/require"
)

// Traces returns the places that have each text: files of the server's store and of the
// projection, and the services' logs. It ends projection and restarts the server, so
// that all is on the disk.
func (d *Deployment) Traces(texts ...string) map[string][]string {
	d.tb.Helper()
	places := map[string][]string{}
	d.Projection.Stop()
	d.NATS.Stop()
	for _, dir := range []string{d.NATS.options.StoreDir, d.Projection.Data} {
		require.NoError(d.tb, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := fs.ReadFile(os.DirFS(dir), path)
			for _, text := range texts {
				if bytes.Contains(content, []byte(text)) {
					places[text] = append(places[text], path)
				}
			}
			return err
		}))
	}
	d.NATS.Start()
	d.Until("the test is connected again", d.Conn.IsConnected)
	for _, s := range []*Service{d.Dispatch, d.Node, d.Approval, d.Projection} {
		for _, text := range texts {
			if strings.Contains(s.Log(), text) {
				places[text] = append(places[text], "the log of "+s.Name)
			}
		}
	}
	return places
}
