package approval

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/policy"
	"github.com/belay-run/belay/internal/wire"
)

const (
	// ackWait is how long a request waits for a replica that took it and died.
	ackWait = 3 * time.Second
	// concurrency bounds the requests that one replica judges at a time.
	concurrency = 64
	// A request whose grants cannot be read is screened grantTries times,
	// grantPause apart, before it gets a verdict without them.
	grantTries = 3
	grantPause = 250 * time.Millisecond
)

type screener struct {
	bus    *bus.Bus
	log    *slog.Logger
	source *source
	grants grants
}

func (s screener) run(ctx context.Context, requests jetstream.Consumer) error {
	var working sync.WaitGroup
	defer working.Wait()
	places := make(chan struct{}, concurrency)
	return s.bus.Own(ctx, requests, func(msg jetstream.Msg) error {
		places <- struct{}{}
		working.Go(func() {
			leave := sync.OnceFunc(func() { <-places })
			defer leave()
			s.screen(ctx, msg, leave)
		})
		return nil
	}, jetstream.PullMaxMessages(concurrency))
}

// screen calls judged before it waits for dispatch, so that a family which is slow to take
// its verdicts holds up no other's. It ignores a failed ack: the request comes again, and
// dispatch ignores a second verdict.
func (s screener) screen(ctx context.Context, msg jetstream.Msg, judged func()) {
	defer bus.KeepInProgress(msg, ackWait)()
	item, err := wire.ReadItem[wire.Screening](msg.Subject(), msg.Data())
	if err != nil {
		_, request := wire.ItemOf(msg.Subject())
		s.bus.Complain(ctx, msg, err, wire.FromApproval, request)
		return
	}

	settings := s.source.current(ctx)
	verdict, err := s.judge(ctx, settings.policy, item)
	if err != nil {
		if meta, _ := msg.Metadata(); ctx.Err() != nil || meta != nil && meta.NumDelivered < grantTries {
			_ = msg.NakWithDelay(grantPause)
			return
		}
		s.log.Error("the grants for a request cannot be read", "subject", msg.Subject(), "error", err)
	}

	judged()
	_, err = s.bus.Submit(ctx, wire.FromApproval, item.Ref(), item.Request.ID, settings.stamp(item.Request.ID, verdict))
	switch {
	case err == nil:
		_ = msg.Ack()
	case ctx.Err() == nil:
		s.log.Warn("a verdict has not reached dispatch, and will be made again", "subject", msg.Subject(), "error", err)
	}
}

// judge lets a grant override the policy, unless that forbids the call. None allows a
// plan. With an error it still returns a verdict, which is never an allow: the grant that
// could not be read may be a denial.
func (s screener) judge(ctx context.Context, p *policy.Policy, item wire.Screening) (policy.Verdict, error) {
	r := item.Request
	verdict := strictest(p, item)
	if verdict.Forbidden || r.Kind != contracts.KindApproval || r.Fingerprint == "" {
		return verdict, nil
	}
	switch grant, err := s.grants.covering(ctx, item.Ref(), r.Agent, r.Fingerprint); {
	case err != nil && verdict.Decision == policy.Allow:
		return policy.Verdict{Decision: policy.Ask, Rule: "grants", Reason: "the remembered decisions could not be read"}, err
	case grant == nil, grant.Decision == contracts.Allow && r.Plan != "":
		return verdict, err
	default:
		return policy.Verdict{
			Decision: string(grant.Decision), Rule: "grant " + grant.ID,
			Reason: grant.By + " had this decision remembered for the " + string(grant.Scope),
		}, nil
	}
}

// strictest judges a call as that of its agent, and of each that the agent works
// for. No agent can therefore get past its own rules by delegating.
func strictest(p *policy.Policy, item wire.Screening) (verdict policy.Verdict) {
	rank := func(v policy.Verdict) int {
		if v.Forbidden {
			return 3
		}
		return slices.Index([]string{policy.Allow, policy.Ask, policy.Deny}, v.Decision)
	}
	for _, agent := range append([]string{item.Request.Agent}, item.Lineage...) {
		v := p.Judge(policy.Call{Project: item.Project, Agent: agent, Workspace: item.Workspace, Ask: item.Request.Ask})
		if rank(v) > rank(verdict) {
			verdict = v
		}
	}
	return verdict
}

// stamp makes a verdict fit for dispatch.
func (s *settings) stamp(request string, v policy.Verdict) wire.Verdict {
	const ruleSize = 1 << 10
	verdict := wire.Verdict{
		Request: request, Rule: contracts.Abridge(v.Rule, ruleSize), Reason: contracts.Abridge(v.Reason, contracts.MaxReason),
		ExpireAfter: s.ExpireAfter, ParkAfter: s.ParkAfter, ClosureTimeout: s.ClosureTimeout,
	}
	if decision := contracts.Decision(v.Decision); decision == contracts.Allow || decision == contracts.Deny {
		verdict.Decision = decision
	}
	return verdict
}
