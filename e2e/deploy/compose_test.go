//go:build linux

package deploy

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/e2e/internal/harness"
)

// composeFile is the part of the Compose file that a process can be made from.
type composeFile struct {
	Services         map[string]composeService
	Configs, Secrets map[string]struct{ File string }
}

type composeService struct {
	Image            string
	Build            struct{ Dockerfile string }
	Entrypoint       []string
	Command, Volumes []string
	Environment      map[string]string
	Configs, Secrets []struct{ Source, Target string }
	Healthcheck      struct{ Test []string }
	Capabilities     []string      `yaml:"cap_add"`
	WorkingDir       string        `yaml:"working_dir"`
	Grace            time.Duration `yaml:"stop_grace_period"`
}

const adminToken = "0123456789abcdef0123456789abcdef"

func readCompose(t *testing.T) (file composeFile) {
	t.Helper()
	text := regexp.MustCompile(`\$\{BELAY_ADMIN_TOKEN.*?}`).ReplaceAllString(read(t, shipped, "compose.yaml"), adminToken)
	require.NoError(t, yaml.Unmarshal([]byte(text), &file))
	return file
}

// program is what a container file's ENTRYPOINT ends with.
func program(t *testing.T, containerfile string) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^ENTRYPOINT (.*)`).FindStringSubmatch(read(t, containerfile))
	require.NotNil(t, match, "%s has no ENTRYPOINT", containerfile)
	var args []string
	require.NoError(t, json.Unmarshal([]byte(match[1]), &args))
	return args[len(args)-1]
}

// prepare does in dir what the guide has a user do in the deploy folder.
func prepare(t *testing.T, dir string, hosts ...string) {
	t.Helper()
	for _, name := range []string{"compose.yaml", "belay.yaml", "nats/nats.conf", "nats/serve.sh"} {
		write(t, filepath.Join(dir, name), read(t, shipped, name))
	}
	makeCerts(t, filepath.Join(dir, "tls"), hosts...)
	run(t, nil, makeKey, filepath.Join(dir, "store.key"))
	run(t, nil, harness.Binary(t, "belay"), "admin", "creds", filepath.Join(dir, "creds"), "--nodes", "execution-1,execution-2", "--projects", project)
}

func TestComposeTakesTheFile(t *testing.T) {
	t.Parallel()
	compose, dir := tool(t, "docker-compose"), t.TempDir()
	prepare(t, dir, "nats-1", "nats-2", "nats-3")
	config := []string{compose, "--file", filepath.Join(dir, "compose.yaml"), "config", "--quiet"}
	out, err := try(t, nil, config...)
	require.Error(t, err)
	require.Contains(t, out, "set it in .env")

	write(t, filepath.Join(dir, ".env"), "BELAY_UID=1000\nBELAY_ADMIN_TOKEN="+adminToken)
	require.Empty(t, run(t, nil, config...))
}

func TestComposeGivesEachServiceOnlyItsOwnSecret(t *testing.T) {
	t.Parallel()
	file := readCompose(t)
	for name, service := range file.Services {
		want := []string{"tls/tls.key", "store.key"}
		switch kind := kindOf(name); kind {
		case "execution":
			want = []string{"creds/node." + name + ".creds"}
		case "admin", "dispatch", "approval", "projection":
			want = []string{"creds/" + kind + ".creds"}
		}
		var given []string
		for _, secret := range service.Secrets {
			given = append(given, file.Secrets[secret.Source].File)
		}
		require.Equal(t, want, given, name)
	}
	requireTimeToDrain(t, filepath.Join(shipped, "belay.yaml"), file.Services["execution-1"].Grace)
}

// The build context is only what .dockerignore lets through.
func TestTheContainerFilesBuildTheProgramsThatTheyRun(t *testing.T) {
	t.Parallel()
	const root = shipped + "/.."
	admitted := regexp.MustCompile(`(?m)^!(.*)`).FindAllStringSubmatch(read(t, root, ".dockerignore"), -1)
	context := t.TempDir()
	for _, match := range admitted {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(context, match[1])), 0o700))
		run(t, nil, "cp", "-R", filepath.Join(root, match[1]), filepath.Join(context, match[1]))
	}
	var seen []string
	for _, service := range readCompose(t).Services {
		if service.Build.Dockerfile == "" || slices.Contains(seen, service.Build.Dockerfile) {
			continue
		}
		seen = append(seen, service.Build.Dockerfile)
		path := filepath.Join(root, service.Build.Dockerfile)
		name, text := program(t, path), read(t, path)
		built := regexp.MustCompile(`go build .* (\S+)\n`).FindStringSubmatch(text)
		require.NotNil(t, built, path)
		require.Equal(t, name, filepath.Base(built[1]))
		require.Contains(t, text, "COPY --from=build /out/"+name+" ")
		run(t, append(os.Environ(), "GOWORK=off", "CGO_ENABLED=0"), "go", "list", "-C", context, "-deps", built[1])
		for _, copied := range regexp.MustCompile(`(?m)^COPY (\w\S*)`).FindAllStringSubmatch(text, -1) {
			require.FileExists(t, filepath.Join(context, copied[1]))
		}
	}
	require.Len(t, seen, 5)
}
