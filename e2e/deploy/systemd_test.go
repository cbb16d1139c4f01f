//go:build linux

package deploy

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
)

var services = []string{"dispatch", "approval", "projection", "execution"}

func unit(t *testing.T, name string) string {
	t.Helper()
	return read(t, shipped, "systemd", "belay-"+name+".service")
}

// settings returns the values of all the lines that set a key.
func settings(text, key string) (values []string) {
	for _, match := range regexp.MustCompile(`(?m)^`+key+`=(.*)`).FindAllStringSubmatch(text, -1) {
		values = append(values, match[1])
	}
	return values
}

// The units are verified in a folder of their own, and are not installed.
func TestSystemdTakesTheUnits(t *testing.T) {
	t.Parallel()
	verify, dir := []string{tool(t, "systemd-analyze"), "verify"}, t.TempDir()
	installed := strings.NewReplacer("/usr/local/bin", filepath.Dir(harness.Binary(t, "belay")))
	for _, name := range append([]string{"nats"}, services...) {
		verify = append(verify, write(t, filepath.Join(dir, "belay-"+name+".service"), installed.Replace(unit(t, name))))
	}
	// An unknown key is only a warning. The machine's own units may have some too.
	require.NotContains(t, run(t, nil, verify...), "belay-")
}

func TestTheUnitsFitThePrograms(t *testing.T) {
	t.Parallel()
	for _, name := range services {
		command := strings.Fields(settings(unit(t, name), "ExecStart")[0])
		require.Equal(t, "belay-"+name, filepath.Base(command[0]))
		requireFlags(t, command[0], command[1:]...)
		user := strings.Replace(name, "execution", "node.%l", 1)
		require.Equal(t, []string{"nats.creds:/etc/belay/creds/" + user + ".creds"}, settings(unit(t, name), "LoadCredential"))
	}

	config := filepath.Join(shipped, "belay.yaml")
	grace, err := time.ParseDuration(strings.TrimSuffix(settings(unit(t, "execution"), "TimeoutStopSec")[0], "in"))
	require.NoError(t, err)
	requireTimeToDrain(t, config, grace)
	require.Equal(t, []string{"mixed"}, settings(unit(t, "execution"), "KillMode"))

	env := map[string]string{}
	for _, name := range []string{"ROUTES", "MAX_STORE"} {
		env[name] = strings.Trim(settings(read(t, shipped, "systemd/nats.env"), name)[0], "'")
	}
	for pair := range strings.FieldsSeq(strings.Join(settings(unit(t, "nats"), "Environment"), " ")) {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = strings.ReplaceAll(value, "%l", "nats-1")
	}
	requireServerTakes(t, env)
	require.Equal(t, []string{"/bin/sh /etc/nats/serve.sh --config /etc/nats/nats.conf"}, settings(unit(t, "nats"), "ExecStart"))
}
