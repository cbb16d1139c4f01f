package install

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFromAnArchive(t *testing.T) {
	t.Parallel()
	const version = "v1.2.3-test"
	name, dir := "belay_"+version+"_"+runtime.GOOS+"_"+runtime.GOARCH, publicFolder(t)
	developer("../..", "VERSION="+version, "INTO="+dir).run(t, `scripts/dist.sh "$INTO" `+runtime.GOOS+"/"+runtime.GOARCH)

	archive, err := os.ReadFile(filepath.Join(dir, name+".tar.gz"))
	require.NoError(t, err)
	download := developer(dir)
	require.Equal(t, fmt.Sprintf("%x  %s.tar.gz", sha256.Sum256(archive), name), download.run(t, "cat belay_"+version+"_SHA256SUMS"))
	download.run(t, "umask 022 && tar -xzf "+name+".tar.gz")

	unpacked := developer(filepath.Join(dir, name))
	for _, file := range []string{"README.md", "docs/reference/asyncapi.json", "examples/js/converse.js"} {
		require.FileExists(t, filepath.Join(unpacked.dir, file))
	}
	require.DirExists(t, filepath.Join(unpacked.dir, "deploy"))
	require.NoDirExists(t, filepath.Join(unpacked.dir, "examples/js/node_modules"))
	for _, service := range []string{"dispatch", "execution", "approval", "projection"} {
		require.Equal(t, "belay-"+service+" "+version, unpacked.run(t, "bin/belay-"+service+" --version"))
	}
	doesItsJob(t, filepath.Join(unpacked.dir, "bin"), version)
}
