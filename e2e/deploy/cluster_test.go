//go:build linux

package deploy

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/daemon"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const (
	project   = "web"
	patience  = 2 * time.Minute
	pollEvery = 50 * time.Millisecond
)

// cluster runs the Compose file without an engine. A container is a process with
// a folder that stands for its root, and ports on loopback that stand for its own.
type cluster struct {
	t          *testing.T
	dir        string
	file       composeFile
	containers map[string]container
	// ports are by container and port, as in nats-1:4222.
	ports map[string]int
}

type container struct {
	*daemon.Process
	health string
	grace  time.Duration
}

func kindOf(container string) string { return strings.TrimRight(container, "-123") }

func newCluster(t *testing.T) *cluster {
	t.Helper()
	dir, err := os.MkdirTemp(daemon.Scratch(), "belay-deploy-") // A failed test keeps it.
	require.NoError(t, err)
	c := &cluster{t: t, dir: dir, file: readCompose(t), containers: map[string]container{}, ports: map[string]int{}}
	t.Cleanup(c.remove)
	require.NoError(t, os.Chmod(dir, everyone))
	prepare(t, dir, "localhost")
	for name, service := range c.file.Services {
		c.containers[name] = c.container(name, service)
	}
	return c
}

func (c *cluster) container(name string, service composeService) container {
	t, root := c.t, filepath.Join(c.dir, name)
	for _, config := range service.Configs {
		content := read(t, c.dir, c.file.Configs[config.Source].File)
		if config.Source == "belay" {
			content = c.localize(name, strings.Replace(content, "run_as: belay-agent", agentUser(), 1))
		}
		write(t, filepath.Join(root, config.Target), content)
	}
	for _, secret := range service.Secrets {
		write(t, filepath.Join(root, secret.Target), read(t, c.dir, c.file.Secrets[secret.Source].File))
	}
	for _, volume := range service.Volumes {
		_, target, _ := strings.Cut(volume, ":")
		require.NoError(t, os.MkdirAll(filepath.Join(root, target), everyone))
	}
	p := &daemon.Process{T: t, Name: name, Dir: filepath.Join(root, service.WorkingDir), Env: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + root}}
	if service.Image != "" {
		p.Env[0] = pathWithServer(t, root)
		for _, arg := range service.Entrypoint {
			p.Args = append(p.Args, c.localize(name, arg))
		}
	} else {
		p.Args = []string{harness.Binary(t, program(t, filepath.Join(shipped, "..", service.Build.Dockerfile)))}
	}
	if kindOf(name) == "execution" { // The agents' user runs it too, and may not reach the original.
		run(t, nil, "cp", p.Args[0], root)
		p.Args[0] = filepath.Join(root, filepath.Base(p.Args[0]))
	}
	if os.Geteuid() == 0 && len(service.Capabilities) > 0 {
		allowed := "-all,+" + strings.ToLower(strings.Join(service.Capabilities, ",+"))
		p.Args = append([]string{tool(t, "setpriv"), "--no-new-privs", "--inh-caps", "-all", "--bounding-set", allowed}, p.Args...)
	}
	for _, arg := range service.Command {
		p.Args = append(p.Args, c.localize(name, arg))
	}
	for variable, value := range service.Environment {
		p.Env = append(p.Env, variable+"="+c.localize(name, value))
	}
	var health string
	if check := service.Healthcheck.Test; len(check) > 0 {
		health = c.localize(name, check[len(check)-1])
	}
	return container{p, health, service.Grace}
}

// pathWithServer is a PATH with a nats-server that does not outlive the script that starts it.
func pathWithServer(t *testing.T, dir string) string {
	t.Helper()
	server := fmt.Sprintf("#!/bin/sh\nexec %s --pdeathsig KILL %s \"$@\"\n", tool(t, "setpriv"), harness.ServerBinary(t))
	require.NoError(t, os.Chmod(write(t, filepath.Join(dir, "bin/nats-server"), server), everyone))
	return "PATH=" + filepath.Join(dir, "bin") + ":" + os.Getenv("PATH")
}

// agentUser replaces the image's user with one that every machine has.
func agentUser() string {
	if os.Geteuid() != 0 {
		return ""
	}
	return "run_as: nobody"
}

var address = regexp.MustCompile(`([\w.-]*):(\d{4})\b`)

// localize turns the paths and addresses that a container sees into real ones.
func (c *cluster) localize(name, text string) string {
	if strings.HasPrefix(text, "/") {
		return filepath.Join(c.dir, name, text)
	}
	return address.ReplaceAllStringFunc(text, func(found string) string {
		host, port, _ := strings.Cut(found, ":")
		if _, other := c.file.Services[host]; other {
			return fmt.Sprint("localhost:", c.port(found))
		}
		return fmt.Sprint("127.0.0.1:", c.port(name+":"+port))
	})
}

// portsTried is shared, as a port stays free until its server starts.
var portsTried atomic.Int32

// port lies below those that the kernel hands out, so a restart finds it free. It also
// lies below the harness's, which other packages' tests are taking at the same time.
func (c *cluster) port(address string) int {
	for c.ports[address] == 0 {
		next := 10000 + os.Getpid()%20*100 + int(portsTried.Add(1))
		if l, err := new(net.ListenConfig).Listen(c.t.Context(), "tcp", fmt.Sprint("127.0.0.1:", next)); err == nil {
			require.NoError(c.t, l.Close())
			c.ports[address] = next
		}
	}
	return c.ports[address]
}

// up starts containers, and waits for their health checks.
func (c *cluster) up(names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.containers[name].Start()
	}
	for _, name := range names {
		c.get(c.containers[name].health)
	}
}

// get waits until a URL answers with 200.
func (c *cluster) get(url string) (body []byte) {
	c.t.Helper()
	require.EventuallyWithT(c.t, func(t *assert.CollectT) {
		if c.t.Failed() { // A process has ended by itself.
			return
		}
		request, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, url, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.Equal(t, http.StatusOK, response.StatusCode, "%s", body)
	}, patience, pollEvery, url)
	if c.t.Failed() {
		c.t.FailNow()
	}
	return body
}

func (c *cluster) restart(name string) {
	c.t.Helper()
	require.True(c.t, c.containers[name].Terminate(c.containers[name].grace), "%s did not end well", name)
	c.up(name)
}

// admin is `docker compose run admin`.
func (c *cluster) admin(args ...string) string {
	c.t.Helper()
	admin := c.containers["admin"]
	if len(args) == 0 {
		args = admin.Args[1:]
	}
	return run(c.t, admin.Env, append([]string{admin.Args[0]}, args...)...)
}

func (c *cluster) remove() {
	for _, container := range c.containers {
		container.Kill()
	}
	if c.t.Failed() {
		c.t.Logf("the logs and stores are kept in %s", c.dir)
		return
	}
	require.NoError(c.t, os.RemoveAll(c.dir))
}
