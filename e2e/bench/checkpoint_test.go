package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// manyFiles makes 100 folders of 100 files, no two alike, each of about 2 KB.
const manyFiles = `
lines=$(seq -f 'line %g of a source file of the usual width' 45)
for folder in $(seq 100); do
	mkdir $folder
	for file in $(seq 100); do echo "$folder/$file $lines" >$folder/$file; done
done`

// BenchmarkReplyToRunEnded runs from before the agent ends its turn until the client
// hears run.ended, which follows the checkpoint of a checkout of 10,000 files.
func BenchmarkReplyToRunEnded(b *testing.B) {
	repo := harness.Repository(b, manyFiles)
	harness.Sh(b, repo, "git gc -q")
	for _, changed := range []int{1, 0} {
		b.Run(fmt.Sprint("changed=", changed), func(b *testing.B) {
			r := newRig(b)
			r.thread.Setup.Workspace.Repo = repo
			reply := func() time.Duration {
				run := r.thread.Send("go").Run
				turn := r.Puppet.Turn()
				if changed > 0 {
					require.NoError(r.b, os.WriteFile(filepath.Join(turn.Dir, "50", "50"), []byte(run+"\n"), 0o600))
				}

				start := time.Now()
				turn.End()
				changes := r.await("run.ended").(*contracts.RunEnded).Changes
				took := time.Since(start)

				require.Empty(r.b, changes.Unsaved)
				require.Equal(r.b, changed == 0, changes.Empty())
				return took
			}
			reply() // The first creates the thread and starts the agent.
			sample(b, reply)
		})
	}
}
