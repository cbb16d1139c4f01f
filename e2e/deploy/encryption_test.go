//go:build linux

package deploy

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/residue"
)

const makeKey = shipped + "/nats/make-key.sh"

func TestAPlainStoreIsEncryptedAndItsKeyChanged(t *testing.T) {
	t.Parallel()
	const secret = "the key is under the third stone"
	c := newCluster(t)
	var stores []string
	for _, name := range servers {
		stores = append(stores, filepath.Join(c.dir, name, "var/lib/nats"))
	}
	handOut := func(file, content string) {
		for _, name := range servers {
			write(t, filepath.Join(c.dir, name, "etc/nats", file), content)
		}
	}
	config := read(t, shipped, "nats/nats.conf")
	// An earlier release had no key.
	earlier := regexp.MustCompile(`(?m)^  key: .*$`).ReplaceAllString(config, "")
	handOut("nats.conf", earlier)
	for _, store := range stores {
		require.NoError(t, os.Mkdir(filepath.Join(store, "jetstream"), 0o700))
	}
	c.up(servers...)
	c.admin()

	contents := map[string]string{}
	// useStore adds an object, and reads them all.
	useStore := func() {
		t.Helper()
		sender := c.connect(contracts.RoleSender)
		content := strings.Repeat(fmt.Sprint(secret, len(contents)), 10_000)
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			stored, err := sender.Attach(t.Context(), "t", "note", strings.NewReader(content))
			require.NoError(collect, err)
			contents[stored.Object] = content
		}, patience, pollEvery)
		for object, want := range contents {
			stored, err := sender.Open(t.Context(), object)
			require.NoError(t, err)
			got, err := io.ReadAll(stored)
			require.NoError(t, err)
			require.Len(t, got, len(want)) // The reader has checked the digest.
		}
	}
	c.up("dispatch-1") // It makes the project's store.
	useStore()
	c.containers["dispatch-1"].Kill()
	plain := residue.Of(t, secret, stores...)
	require.True(t, slices.ContainsFunc(plain, func(path string) bool { return strings.Contains(path, "/_js_/") }), "Raft's logs have it: %v", plain)

	handOut("nats.conf", config)
	for _, name := range servers { // An upgrade may restart them all at once.
		require.True(t, c.containers[name].Terminate(c.containers[name].grace))
	}
	c.up(servers...)
	useStore()

	for i, name := range servers {
		require.NoError(t, os.Mkdir(filepath.Join(stores[i], "encrypted"), 0o700))
		c.restart(name)
		require.NoError(t, os.RemoveAll(filepath.Join(stores[i], "jetstream")))
	}
	useStore()
	require.Empty(t, residue.Of(t, secret, stores...))

	key := filepath.Join(c.dir, "new.key")
	run(t, nil, makeKey, key)
	current := read(t, key)
	handOut("store.key", current)
	for i, name := range servers {
		require.True(t, c.containers[name].Terminate(c.containers[name].grace))
		require.NoError(t, os.RemoveAll(filepath.Join(stores[i], "encrypted")))
		c.up(name)
	}
	useStore()
	require.Empty(t, residue.Of(t, secret, stores...))
	require.Empty(t, residue.Of(t, strings.TrimSpace(current), stores...))
	require.NotContains(t, c.admin(), "created")
}

func TestAServerDoesNotStartWithoutItsKey(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	first := c.containers["nats-1"]
	check := func() (string, error) {
		return try(t, first.Env, "env", "--chdir", first.Dir, "sh", "serve.sh", "-t", "--config", "nats.conf")
	}
	out, err := check()
	require.NoError(t, err, out)
	key := write(t, filepath.Join(first.Dir, "store.key"), "\n")
	out, err = check()
	require.Error(t, err)
	require.Contains(t, out, "store.key has no key")
	require.NoError(t, os.Remove(key))
	out, err = check()
	require.Error(t, err)
	require.Contains(t, out, "store.key")
}

func TestMakeKeyLosesNoKey(t *testing.T) {
	t.Parallel()
	tool(t, "openssl")
	key := filepath.Join(t.TempDir(), "a key")
	run(t, nil, makeKey, key)
	first := read(t, key)
	require.Regexp(t, `^[0-9a-f]{64}\n$`, first)
	info, err := os.Stat(key)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm())

	out, err := try(t, nil, makeKey, key)
	require.Error(t, err)
	require.Contains(t, out, "exists")
	require.Equal(t, first, read(t, key))
}
