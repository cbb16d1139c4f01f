//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// compareProjections asks each while the other is down, and leaves both down.
func (d *deployment) compareProjections(all histories) {
	first, second := d.processes["projection"][0], d.processes["projection"][1]
	second.Kill()
	d.compareProjection(first.Name, all)
	first.Kill()
	second.Start()
	d.compareProjection(second.Name, all)
	second.Kill()
}

// compareRebuilt shows that the store alone has the audit and the spend of deleted threads.
func (d *deployment) compareRebuilt(all histories) {
	if p := d.processes["projection"][0]; !d.t.Failed() { // Its database may be needed to find a cause.
		d.disks[p.Name].empty()
		p.Start()
		d.compareProjection("a rebuilt projection", all)
	}
}

func (d *deployment) compareProjection(name string, all histories) {
	d.eventuallyEach(*patience, name+" agrees with the journals", func(ctx context.Context) error {
		return errors.Join(d.compareList(ctx, d.record.living()), d.compareAudit(ctx, all), d.compareSpend(ctx, all))
	})
}

// compareAudit includes the deleted threads, as compareSpend does.
func (d *deployment) compareAudit(ctx context.Context, all histories) error {
	audit := map[string]contracts.RequestOutcome{}
	for query := (contracts.AuditQuery{}); ; {
		page, err := d.client.Audit(ctx, query)
		if err != nil {
			return err
		}
		for _, entry := range page.Entries {
			audit[entry.Thread+" "+entry.ID+" by "+entry.By] = entry.Outcome
		}
		if query.Cursor = page.Next; page.Next == "" {
			break
		}
	}
	for thread, h := range all {
		for _, e := range h.events {
			if settled, ok := e.Data.(*contracts.RequestSettled); ok && audit[thread+" "+settled.Request+" by "+settled.By] != settled.Outcome {
				return fmt.Errorf("its audit lacks that %s of %s was %s", settled.Request, thread, settled.Outcome)
			}
		}
	}
	return nil
}

func (d *deployment) compareSpend(ctx context.Context, all histories) error {
	var spent int64
	whole := true
	for _, h := range all {
		whole = whole && h.whole()
		for _, e := range h.events {
			if usage, ok := e.Data.(*contracts.AgentUsage); ok {
				spent += usage.InputTokens + usage.OutputTokens
			}
		}
	}
	usage, err := d.client.Usage(ctx, contracts.UsageQuery{})
	if err == nil && (spent == 0 || usage.Tokens() < spent || whole && usage.Tokens() > spent) {
		return fmt.Errorf("it has %d tokens, and the journals had %d", usage.Tokens(), spent)
	}
	return err
}

func (d *deployment) compareList(ctx context.Context, threads []string) error {
	var listed []contracts.Summary
	for query := (contracts.ThreadsQuery{}); ; {
		page, err := d.client.Threads(ctx, query)
		if err != nil {
			return err
		}
		if listed, query.Cursor = append(listed, page.Threads...), page.Next; page.Next == "" {
			break
		}
	}
	if len(listed) != len(threads) {
		return fmt.Errorf("it lists %d threads of %d", len(listed), len(threads))
	}
	for _, thread := range threads {
		state, err := d.client.Get(ctx, thread)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(listed, func(s contracts.Summary) bool { return reflect.DeepEqual(s, state.Summary) }) {
			return fmt.Errorf("it lacks %+v", state.Summary)
		}
	}
	page, err := d.client.Requests(ctx, contracts.ListQuery{})
	if len(page.Requests) > 0 {
		return errors.New("it lists a request that is settled")
	}
	return err
}
