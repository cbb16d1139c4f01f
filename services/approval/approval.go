// Package approval screens each request: it allows it, denies it, or leaves it to
// people, whom it tells by webhook.
//
// It keeps nothing of its own, so any number of replicas can share the work. The
// rules come from the configuration file (reload.go), and remembered decisions from
// a bucket that dispatch fills (grants.go). A request is acked only once its verdict
// is stored, so a crash can repeat a verdict but not lose one.
package approval

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/policy"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/approval/internal/webhook"
)

// Run serves until ctx ends.
func Run(ctx context.Context, env service.Env) error {
	notifier := webhook.NewNotifier(env.Bus, env.Log)
	defer notifier.Close()
	g, ctx := errgroup.WithContext(ctx)

	source, err := newSource(ctx, env, func(receivers []webhook.Receiver) { notifier.Set(ctx, receivers) })
	if err != nil {
		return err
	}
	shared := jetstream.ConsumerConfig{Durable: "approval", AckWait: times.ScreenAckWait}
	requests, err := env.Bus.Consumer(ctx, contracts.StreamRequests, shared)
	if err != nil {
		return err
	}
	grants := newGrants(env.Bus)
	screener := screener{bus: env.Bus, log: env.Log, source: source, grants: grants}

	g.Go(func() error { return screener.run(ctx, requests) })
	g.Go(func() error { return source.watch(ctx) })
	g.Go(func() error { return notifier.Wait(ctx) })
	g.Go(func() error {
		notifier.AwaitConsumers(ctx)
		return api.Serve(ctx, env.Bus.Conn, env.Log, api.ApprovalService, env.Ready,
			api.ApprovalEndpoint(contracts.VerbGrants, grants.list),
			api.ApprovalEndpoint(contracts.VerbRevoke, grants.revoke),
			api.ApprovalEndpoint(contracts.VerbPolicy, source.status))
	})
	return g.Wait()
}

const (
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
			release := sync.OnceFunc(func() { <-places })
			defer release()
			s.screen(ctx, msg, release)
		})
		return nil
	}, jetstream.PullMaxMessages(concurrency))
}

// screen calls judged before it waits for dispatch, so that a family which is slow to take
// its verdicts holds up no other's. It ignores a failed ack: the request comes again, and
// dispatch ignores a second verdict.
func (s screener) screen(ctx context.Context, msg jetstream.Msg, judged func()) {
	defer bus.KeepInProgress(msg, times.ScreenAckWait)()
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

// judgement is a verdict, and the prefix that people are offered if it is to ask.
type judgement struct {
	policy.Verdict
	prefix string
}

// judge lets a grant override the policy, unless that forbids the call. None allows a
// plan. With an error it still returns a verdict, which is never an allow: the grant that
// could not be read may be a denial.
func (s screener) judge(ctx context.Context, p *policy.Policy, item wire.Screening) (judgement, error) {
	r := item.Request
	call := policy.Call{
		Project: item.Project, Agent: r.Agent, Workspace: item.Workspace, Lineage: item.Lineage,
		Approvals: item.Approvals, Ask: r.Ask,
	}
	j := judgement{Verdict: p.Judge(call)}
	if j.Forbidden || r.Kind != contracts.KindApproval || r.Fingerprint == "" {
		return j, nil
	}
	switch grant, err := s.grants.covering(ctx, item.Ref(), r.Agent, r.Fingerprint); {
	case err != nil && j.Decision == policy.Allow:
		j.Verdict = policy.Verdict{Decision: policy.Ask, Rule: "grants", Reason: "the remembered decisions could not be read"}
		return j, err
	case err != nil:
		return j, err
	case grant != nil && (grant.Decision == contracts.Deny || r.Plan == ""):
		told := cite(grant)
		j.Verdict = policy.Verdict{Decision: string(grant.Decision), Rule: told.Rule, Reason: told.Reason}
		return j, nil
	case j.Decision == policy.Allow:
		return j, nil
	}
	return s.judgeByPrefixes(ctx, p, item.Ref(), call)
}

// judgeByPrefixes is for a call that neither the policy allows, nor a grant of its own decides.
func (s screener) judgeByPrefixes(
	ctx context.Context, p *policy.Policy, ref contracts.Ref, call policy.Call,
) (j judgement, err error) {
	call.Granted = map[string]policy.Grant{}
	for _, prefix := range policy.Prefixes(call) {
		grant, failure := s.grants.covering(ctx, ref, call.Agent, wire.PrefixFingerprint(prefix))
		if err = failure; err != nil {
			clear(call.Granted)
			break
		}
		if grant != nil && grant.Decision == contracts.Allow {
			call.Granted[prefix] = cite(grant)
		}
	}
	j.Verdict = p.Judge(call)
	if j.Decision == policy.Ask {
		j.prefix = p.Offer(call)
	}
	return j, err
}

func cite(g *contracts.Grant) policy.Grant {
	return policy.Grant{Rule: "grant " + g.ID, Reason: g.By + " had this decision remembered for the " + string(g.Scope)}
}

// stamp makes a verdict fit for dispatch.
func (s *settings) stamp(request string, v judgement) wire.Verdict {
	const ruleSize = 1 << 10
	verdict := wire.Verdict{
		Request: request, Prefix: v.prefix, Rule: contracts.Abridge(v.Rule, ruleSize),
		Reason:      contracts.Abridge(v.Reason, contracts.MaxReason),
		ExpireAfter: s.ExpireAfter, ParkAfter: s.ParkAfter, ClosureTimeout: s.ClosureTimeout,
	}
	if decision := contracts.Decision(v.Decision); decision == contracts.Allow || decision == contracts.Deny {
		verdict.Decision = decision
	}
	return verdict
}
