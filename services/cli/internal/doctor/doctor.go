// Package doctor finds what keeps a deployment, or this machine, from working. It changes no thread.
package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/internal/times"
)

// State is how a check came out.
type State string

// The states. Only Failed makes belay doctor fail.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failed  State = "failed"
	// Unseen is for what could not be checked from here.
	Unseen State = "unseen"
)

// Finding is one result of a check.
type Finding struct {
	Check  string `json:"check"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Try sets the remedy.
func (f *Finding) Try(remedy string) { f.Remedy = remedy }

// Report collects findings, in the order that they are made.
type Report struct {
	Findings []*Finding `json:"findings"`
}

// Add records a finding, and returns it for a remedy to be added.
func (r *Report) Add(check string, state State, format string, args ...any) *Finding {
	f := &Finding{Check: check, State: state, Detail: fmt.Sprintf(format, args...)}
	r.Findings = append(r.Findings, f)
	return f
}

func (r *Report) ok(check, format string, args ...any) { r.Add(check, OK, format, args...) }

// Failures counts the findings that are Failed.
func (r *Report) Failures() (n int) {
	for _, f := range r.Findings {
		if f.State == Failed {
			n++
		}
	}
	return n
}

// Git checks the installed one. Without it, a node fails, and a client only lacks diff and export.
func (r *Report) Git(ctx context.Context, without State) {
	const remedy = "Install git 2.31 or later, on the PATH."
	out, err := exec.CommandContext(ctx, "git", "version").Output()
	var major, minor int
	if err == nil {
		_, err = fmt.Sscanf(string(out), "git version %d.%d", &major, &minor)
	}
	switch version := strings.TrimSpace(string(out)); {
	case err != nil:
		r.Add("git", without, "%v", err).Try(remedy)
	case major < 2 || major == 2 && minor < 31:
		r.Add("git", without, "%s is too old", version).Try(remedy)
	default:
		r.ok("git", "%s", version)
	}
}

// jsz is the part that matters of what a server says of its JetStream.
type jsz struct {
	Config struct {
		StoreDir string        `json:"store_dir"`
		Always   bool          `json:"sync_always"`
		Interval time.Duration `json:"sync_interval"`
	} `json:"config"`
	Cluster struct {
		Size int `json:"cluster_size"`
	} `json:"meta_cluster"`
}

func (r *Report) sync(server string, says jsz) {
	if says.Config.Always {
		r.ok("sync", "%s syncs every write", server)
		return
	}
	r.Add("sync", Failed, "%s syncs every %s, so a power cut can lose what it has acknowledged",
		server, says.Config.Interval).
		Try("Set `sync_interval: always` in its jetstream block, and restart it.")
}

// SyncAt reads the sync setting from a server's monitoring port.
func (r *Report) SyncAt(ctx context.Context, address string) {
	const remedy = "Give the address of the server's http_port, such as http://nats-0:8222."
	base, err := url.Parse(address)
	if err != nil || base.Host == "" {
		r.Add("sync", Failed, "--monitor-url is no URL").Try(remedy)
		return
	}
	says, err := fetch(ctx, base.JoinPath("jsz").String())
	if err != nil {
		r.Add("sync", Failed, "%s could not be read: %v", base.Redacted(), err).Try(remedy)
		return
	}
	r.sync(base.Host, says)
}

func fetch(ctx context.Context, address string) (says jsz, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return says, err
	}
	response, err := (&http.Client{Timeout: times.Exchange}).Do(request)
	if err != nil {
		return says, err
	}
	defer response.Body.Close()
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&says) != nil || says.Config.StoreDir == "" {
		return says, fmt.Errorf("its answer (%s) is not that of a server with JetStream", response.Status)
	}
	return says, nil
}

// SyncAs asks every server for its sync setting, as the system user.
func (r *Report) SyncAs(ctx context.Context, address string, options ...nats.Option) {
	heard, size, err := r.askServers(ctx, address, options)
	switch {
	case err != nil:
		r.Add("sync", Failed, "the servers could not be asked: %v", err).Try("Give --system-creds the file system.creds.")
	case heard < size:
		r.Add("sync", Unseen, "only %d of %d servers answered", heard, size).Try("Bring the others back.")
	}
}

func (r *Report) askServers(ctx context.Context, address string, options []nats.Option) (heard, size int, err error) {
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	conn, err := nats.Connect(address, append(slices.Clip(options), quiet)...)
	if err != nil {
		return 0, 0, err
	}
	defer conn.Close()
	answers, err := conn.SubscribeSync(conn.NewInbox())
	if err == nil {
		err = conn.PublishRequest("$SYS.REQ.SERVER.PING.JSZ", answers.Subject, nil)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for size = 1; err == nil && heard < size; {
		var msg *nats.Msg
		var answer struct {
			Server struct{ Name string }
			Data   jsz
		}
		if msg, err = answers.NextMsgWithContext(ctx); err == nil {
			err = json.Unmarshal(msg.Data, &answer)
		}
		if err == nil && answer.Data.Config.StoreDir != "" {
			heard, size = heard+1, max(size, answer.Data.Cluster.Size)
			r.sync("server "+answer.Server.Name, answer.Data)
		}
	}
	if heard > 0 && errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	return heard, size, err
}
