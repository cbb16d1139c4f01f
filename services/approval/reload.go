package approval

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/policy"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/approval/internal/webhook"
)

// settings are the approval section that is in force. They never change, so a
// request is screened by one version of the file.
type settings struct {
	config.Approval
	policy   *policy.Policy
	loadedAt time.Time
	// seen is the file as it was last read, and problem why that is not in force.
	seen    *version
	problem string
}

// source keeps the settings in step with the configuration file.
type source struct {
	path         string
	log          *slog.Logger
	setReceivers func([]webhook.Receiver)
	// most stands in for an `approval.most` that the file leaves out.
	most contracts.Approvals

	loading sync.Mutex
	inForce atomic.Pointer[settings]
}

func newSource(ctx context.Context, env service.Env, setReceivers func([]webhook.Receiver)) (*source, error) {
	s := &source{path: env.ConfigFile, log: env.Log, setReceivers: setReceivers, most: contracts.ApprovalsAsk}
	if env.Resident != nil {
		s.most = contracts.ApprovalsAuto
	}
	// A pipe gives its content only once.
	if v := stat(s.path); v.info != nil && !v.info.Mode().IsRegular() {
		s.path = ""
	}
	first, err := s.adopt(env.Config.Approval)
	if err != nil {
		return nil, err
	}
	s.inForce.Store(first)
	s.current(ctx) // The file may have changed while the service waited for NATS.
	return s, nil
}

// watch notices changes while no request does, until ctx ends.
func (s *source) watch(ctx context.Context) error {
	for retry.Pause(ctx, time.Second) == nil {
		s.current(ctx)
	}
	return nil
}

// current returns the settings, with whatever was saved before the call.
func (s *source) current(ctx context.Context) *settings {
	const tries = 10 // Only a file that is written without a pause uses them up.
	for try := 0; s.path != "" && try < tries; try++ {
		v := stat(s.path)
		if v.is(s.inForce.Load().seen) || !v.settle(ctx) || s.load(v) {
			break
		}
	}
	return s.inForce.Load()
}

// load reads the file, and reports whether it was still at version v.
func (s *source) load(v *version) bool {
	s.loading.Lock()
	defer s.loading.Unlock()
	old := s.inForce.Load()
	if v.is(old.seen) {
		return true
	}
	cfg, err := config.Load(s.path)
	if !v.is(stat(s.path)) {
		return false
	}

	next := new(*old)
	switch {
	case err != nil, reflect.DeepEqual(cfg.Approval, old.Approval):
	// A writer that stalls or finds the disk full leaves this behind.
	case v.info != nil && v.info.Size() == 0:
		err = fmt.Errorf("%s is empty: to go back to the defaults, write `approval: {}` in it", s.path)
	default:
		var adopted *settings
		if adopted, err = s.adopt(cfg.Approval); err == nil {
			next = adopted
		}
	}
	next.seen, next.problem = v, ""
	if err != nil {
		next.problem = contracts.Abridge(err.Error(), contracts.MaxReason)
	} else if old.seen != nil {
		next.loadedAt = time.Now().UTC()
	}
	s.report(old, next)
	s.inForce.Store(next)
	return true
}

// adopt hands a section's receivers on, and returns the rest ready for use.
func (s *source) adopt(section config.Approval) (*settings, error) {
	receivers, err := webhook.Receivers(section.Webhooks)
	if err != nil {
		return nil, err
	}
	s.setReceivers(receivers)
	complete := section
	complete.Most = cmp.Or(section.Most, string(s.most))
	return &settings{Approval: section, policy: policy.New(complete), loadedAt: time.Now().UTC()}, nil
}

func (s *source) report(old, next *settings) {
	switch {
	case next.problem != "" && next.problem != old.problem:
		s.log.Error("the configuration cannot be used: the last good rules stay in force", "error", next.problem)
	case next.problem == "" && (next.policy != old.policy || old.problem != ""):
		s.log.Info("reloaded the approval section",
			"rules", len(next.Rules), "default", next.Default, "webhooks", len(next.Webhooks))
	}
}

func (s *source) status(ctx context.Context, c api.Call) (any, error) {
	if no := contracts.Parse(c.Body, &struct{}{}); no != nil {
		return nil, no
	}
	now := s.current(ctx)
	return contracts.PolicyStatus{
		Rules: len(now.Rules), Default: now.Default, LoadedAt: now.loadedAt, Error: now.problem,
	}, nil
}

// settleTime is how long a file must have been left alone to count as saved.
const settleTime = 100 * time.Millisecond

// version tells one state of a file from the next. It is taken by path and through
// symbolic links, so it also sees an editor's rename and Kubernetes' swap of a link.
type version struct {
	// info is nil if the file cannot be found.
	info os.FileInfo
}

func stat(path string) *version {
	info, _ := os.Stat(path) // Reading the file gives the same error.
	return &version{info}
}

func (v *version) is(other *version) bool {
	if other == nil {
		return false
	}
	a, b := v.info, other.info
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}

// settle waits until the version is settleTime old, and is false if ctx ends first.
// A missing file gets that time too, as some editors move the old one away first.
func (v *version) settle(ctx context.Context) bool {
	wait := settleTime
	if v.info != nil {
		wait -= max(time.Since(v.info.ModTime()), 0)
	}
	return retry.Pause(ctx, wait) == nil
}
