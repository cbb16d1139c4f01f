//go:build linux

package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/daemon"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func start(t *testing.T, env []string, args ...string) *daemon.Process {
	t.Helper()
	p := &daemon.Process{T: t, Name: filepath.Base(args[0]), Dir: t.TempDir(), Args: args, Env: append([]string{"PATH=" + os.Getenv("PATH")}, env...)}
	p.Start()
	t.Cleanup(p.Kill)
	return p
}

// await returns the pattern's group, once the process has printed it.
func await(t *testing.T, p *daemon.Process, pattern string) (said string) {
	t.Helper()
	if !assert.Eventually(t, func() bool { said = p.Said(regexp.MustCompile(pattern)); return said != "" }, harness.Patience, pollEvery) {
		t.Fatalf("%s did not say %s, but:\n%s", p.Name, pattern, read(t, p.LogFile()))
	}
	return said
}

// secureServer starts a server that wants both a client certificate and an nkey,
// and returns the variables that a client needs for it.
func secureServer(t *testing.T) []string {
	t.Helper()
	dir := t.TempDir()
	makeCerts(t, dir, "localhost")
	user, err := nkeys.CreateUser()
	require.NoError(t, err)
	seed, _ := user.Seed() // A new pair has both.
	public, _ := user.PublicKey()
	config := write(t, filepath.Join(dir, "nats.conf"), fmt.Sprintf(`
		listen: "127.0.0.1:-1"
		jetstream {store_dir: "%[1]s"}
		tls {cert_file: "%[1]s/tls.crt", key_file: "%[1]s/tls.key", ca_file: "%[1]s/ca.crt", verify: true}
		authorization {users: [{nkey: %[2]s}]}`, dir, public))
	port := await(t, start(t, nil, harness.ServerBinary(t), "--config", config), `client connections on \S+:(\d+)\n`)
	return []string{
		"NATS_URL=tls://localhost:" + port, "NATS_NKEY=" + write(t, filepath.Join(dir, "user.nk"), string(seed)),
		"NATS_CA=" + dir + "/ca.crt", "NATS_CERT=" + dir + "/tls.crt", "NATS_KEY=" + dir + "/tls.key",
	}
}

func TestAServiceAndTheCLITakeAnNkeyAndAClientCertificate(t *testing.T) {
	t.Parallel()
	env := secureServer(t)
	await(t, start(t, env, harness.Binary(t, "belay-dispatch")), `"msg":"(ready)"`)
	run(t, env, harness.Binary(t, "belay"), "send", "hello", "true", "--agent", "shell")
	require.Contains(t, run(t, env, harness.Binary(t, "belay"), "events", "hello"), "message.queued")
	run(t, env, harness.Binary(t, "belay"), "verify")
}

func TestWrongCredentialsAreNamed(t *testing.T) {
	t.Parallel()
	good, stranger := secureServer(t), t.TempDir()
	makeCerts(t, stranger, "localhost")
	for name, wrong := range map[string]struct {
		env   []string
		cause string
		// fatal is set if a service exits. Otherwise it waits for the server to change.
		fatal bool
	}{
		"another CA":       {env: []string{"NATS_CA=" + stranger + "/ca.crt"}, cause: "certificate signed by unknown authority"},
		"no certificate":   {env: []string{"NATS_CERT=", "NATS_KEY="}, cause: "(certificate required|after TLS handshake)"},
		"no nkey":          {env: []string{"NATS_NKEY="}, cause: "(?i)authorization violation", fatal: true},
		"a missing file":   {env: []string{"NATS_NKEY=" + stranger + "/user.nk"}, cause: "NATS_NKEY must name a file", fatal: true},
		"half certificate": {env: []string{"NATS_KEY="}, cause: "a client certificate needs both", fatal: true},
	} {
		t.Run(name, func(t *testing.T) {
			env := slices.Concat(good, wrong.env)
			out, err := try(t, env, harness.Binary(t, "belay"), "nodes")
			require.Error(t, err)
			require.Regexp(t, wrong.cause, out)
			require.Contains(t, out, strings.Split(wrong.env[0], "=")[0], "the variable to mend")
			if !wrong.fatal {
				await(t, start(t, env, harness.Binary(t, "belay-dispatch")), "("+wrong.cause+")")
				return
			}
			out, err = try(t, env, harness.Binary(t, "belay-dispatch"))
			require.Error(t, err)
			require.Regexp(t, "exiting.*"+wrong.cause, out)
		})
	}
}

func TestMakeCertsKeepsItsCA(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "a folder")
	makeCerts(t, dir, "old.example.com")
	ca := read(t, dir, "ca.crt")
	makeCerts(t, dir, "*.example.org")
	require.Equal(t, ca, read(t, dir, "ca.crt"))
	run(t, nil, "openssl", "verify", "-CAfile", dir+"/ca.crt", "-verify_hostname", "new.example.org", dir+"/tls.crt")
	key, err := os.Stat(dir + "/tls.key")
	require.NoError(t, err)
	require.EqualValues(t, 0o600, key.Mode().Perm())

	require.NoError(t, os.Remove(dir+"/ca.key"))
	for host, want := range map[string]string{"a:4222": "no host name", "10.0.0.1": "is an address", "a": "but not ca.key"} {
		out, err := try(t, nil, shipped+"/nats/make-certs.sh", dir, host)
		require.Error(t, err)
		require.Contains(t, out, want)
	}
}
