//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// supervise starts a process again that has ended, as the shipped deployments do.
// Only a full disk excuses such an end.
func (d *deployment) supervise(ctx context.Context, p *process) {
	for pause(ctx, time.Second) {
		if p.Revive() {
			d.log("restarted, as it had ended: " + p.Name)
		}
	}
}

// monitor asks a server's own port, which no fault of the network touches.
func (d *deployment) monitor(ctx context.Context, server *process, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, attempt)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+d.addresses[port{server.Name, "monitor"}]+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// checkHealth fails unless every server has caught up, and takes writes.
func (d *deployment) checkHealth(ctx context.Context) error {
	for _, p := range d.of("server") {
		if body, err := d.monitor(ctx, p, "/healthz"); !bytes.Contains(body, []byte(`"status":"ok"`)) {
			return errors.Join(err, fmt.Errorf("%s says %q", p.Name, body))
		}
	}
	return nil
}

// diagnose writes down how the servers see themselves, which their logs do not say.
func (d *deployment) diagnose() {
	const most = 10
	if d.inVain.Load() > most {
		return
	}
	now := time.Now().Format(clock)
	for _, p := range d.of("server") {
		var text []byte
		for _, path := range []string{"/healthz?details=true", "/jsz?consumers=true&raft=true", "/raftz?acc=BELAY"} {
			body, err := d.monitor(context.Background(), p, path)
			text = fmt.Appendf(text, "%s (%v)\n%s\n", path, err, body)
		}
		d.write(p.Name+"."+now+".state", string(text))
	}
}
