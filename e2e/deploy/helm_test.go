//go:build linux

package deploy

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

const chart = shipped + "/helm/belay"

type variable struct{ Name, Value string }

type podSpec struct {
	Grace      int `yaml:"terminationGracePeriodSeconds"`
	Containers []struct {
		Image  string
		Args   []string
		Env    []variable
		Mounts []struct {
			Name string
			File string `yaml:"subPathExpr"`
		} `yaml:"volumeMounts"`
	}
}

type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Template struct{ Spec podSpec }
		Ingress  []struct{ From []any }
	}
}

func helm(t *testing.T, command, values string) (string, error) {
	t.Helper()
	file := write(t, filepath.Join(t.TempDir(), "values.yaml"), values)
	args := map[string][]string{"lint": {"lint", "--strict"}, "template": {"template", "belay"}}[command]
	return try(t, nil, append(append([]string{tool(t, "helm")}, args...), chart, "--values", file)...)
}

// render returns the manifests by kind and name.
func render(t *testing.T, values string) map[string]manifest {
	t.Helper()
	out, err := helm(t, "lint", values)
	require.NoError(t, err, out)
	out, err = helm(t, "template", values)
	require.NoError(t, err, out)
	manifests := map[string]manifest{}
	for documents := yaml.NewDecoder(strings.NewReader(out[strings.Index(out, "---"):])); ; {
		var m manifest
		err := documents.Decode(&m)
		if errors.Is(err, io.EOF) {
			return manifests
		}
		require.NoError(t, err)
		manifests[m.Kind+" "+m.Metadata.Name] = m
	}
}

const images = "image: {registry: registry.example.com, tag: v1}\n"

func TestTheChartRenders(t *testing.T) {
	t.Parallel()
	for name, values := range map[string]string{
		"defaults":     images,
		"the guide's":  regexp.MustCompile("(?s)```yaml\n(# values.yaml.*?)```").FindStringSubmatch(read(t, shipped, "../docs/deploying.md"))[1],
		"long drain":   images + "execution: {drainSeconds: 3600000, storageClass: fast}\nnats: {maxStore: 1TB}\nnetworkPolicy: {enabled: false}",
		"another NATS": images + "nats: {url: 'tls://nats.example.com:4222'}\nnetworkPolicy: {egress: [{ports: [{port: 4222}]}]}",
	} {
		t.Run(name, func(t *testing.T) {
			manifests := render(t, values)
			config := write(t, filepath.Join(t.TempDir(), "belay.yaml"), manifests["ConfigMap belay-config"].Data["belay.yaml"])
			require.Equal(t, 3, load(t, config).NATS.Replicas)
			requireTimeToDrain(t, config, time.Duration(manifests["StatefulSet belay-execution"].Spec.Template.Spec.Grace)*time.Second)
			for workload, creds := range map[string]string{
				"Deployment belay-dispatch": "dispatch.creds", "Deployment belay-approval": "approval.creds", "Deployment belay-projection": "projection.creds",
				"StatefulSet belay-execution": "node.$(POD).creds", "Job belay-init": "admin.creds",
			} {
				requireWorkload(t, manifests[workload], creds)
			}
			rules := 0
			for _, m := range manifests {
				rules += len(m.Spec.Ingress)
				for _, rule := range m.Spec.Ingress {
					require.NotEmpty(t, rule.From, "%s admits everyone", m.Metadata.Name)
				}
			}
			require.True(t, rules > 0 || name != "defaults", "no rule of a NetworkPolicy was read")
			_, servers := manifests["StatefulSet belay-nats"]
			if require.Equal(t, name != "another NATS", servers); servers {
				requireServers(t, manifests, config)
			}
		})
	}
}

func requireWorkload(t *testing.T, m manifest, creds string) {
	t.Helper()
	require.Len(t, m.Spec.Template.Spec.Containers, 1, "the workload with %s", creds)
	container := m.Spec.Template.Spec.Containers[0]
	image := regexp.MustCompile(`/belay-(\w+):`).FindStringSubmatch(container.Image)[1]
	requireFlags(t, program(t, filepath.Join(shipped, "containers", image+".Containerfile")), container.Args...)
	var files []string
	for _, mount := range container.Mounts {
		if mount.Name == "creds" {
			files = append(files, mount.File)
		}
	}
	require.Equal(t, []string{creds}, files)
}

func requireServers(t *testing.T, manifests map[string]manifest, config string) {
	t.Helper()
	require.Equal(t, read(t, shipped, "nats/nats.conf"), manifests["ConfigMap belay-nats"].Data["nats.conf"])
	require.Equal(t, read(t, shipped, "nats/serve.sh"), manifests["ConfigMap belay-nats"].Data["serve.sh"])
	env := map[string]string{}
	for _, v := range manifests["StatefulSet belay-nats"].Spec.Template.Spec.Containers[0].Env {
		env[v.Name] = v.Value
	}
	env["SERVER_NAME"] = "belay-nats-0"
	requireServerTakes(t, env)
	requireSameLimit(t, config, env["MAX_STORE"])
}

// requireServerTakes has the server check the shipped file, with these variables.
func requireServerTakes(t *testing.T, variables map[string]string) {
	t.Helper()
	dir := t.TempDir()
	prepare(t, dir, "*.belay-nats.default.svc")
	write(t, filepath.Join(dir, "nats/auth.conf"), read(t, dir, "creds/auth.conf"))
	require.NoError(t, os.Rename(filepath.Join(dir, "tls"), filepath.Join(dir, "nats/tls")))
	write(t, filepath.Join(dir, "nats/store.key"), read(t, dir, "store.key"))
	variables["STORE_DIR"] = filepath.Join(dir, "store")
	env := []string{pathWithServer(t, dir)}
	for name, value := range variables {
		env = append(env, name+"="+value)
	}
	run(t, env, "env", "--chdir", filepath.Join(dir, "nats"), "sh", "serve.sh", "-t", "--config", "nats.conf")
}

func TestTheChartNamesWhatIsWrongWithItsValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"{}":                                     "set image.registry",
		images + "execution: {replica: 3}":       "replica",
		images + "nats: {maxStore: 20Gi}":        "maxStore",
		images + "nats: {url: 'tls://n:4222'}":   "add a rule to networkPolicy.egress",
		images + "config: {http: {url: 'http'}}": "set config.http.listen",
	} {
		out, err := helm(t, "template", values)
		require.Error(t, err, values)
		require.Contains(t, out, want)
	}
}
