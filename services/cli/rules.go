package cli

import (
	"cmp"
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// underRules calls send, unless cmd could set a thread to work under a configuration
// that was named only for another.
func (a *app) underRules(ctx context.Context, thread string, cmd contracts.Command, send func() error) error {
	switch c := cmd.(type) {
	case *contracts.Send, *contracts.Promote, *contracts.Answer, *contracts.Resume, *contracts.Schedule, *contracts.Recover:
		if err := a.keepRules(ctx, thread); err != nil {
			return err
		}
	case *contracts.Fork:
		if c.Text != "" {
			if err := a.keepRules(ctx, c.From); err != nil {
				return err
			}
		}
		err := send()
		if isRefusal(err) { // The name may be another thread's.
			return err
		}
		return cmp.Or(err, a.inheritRules(thread, c.From))
	default:
	}
	return send()
}

// keepRules records that a thread runs under the configuration of a Belay that was started
// on demand. It refuses if the thread last had another, and this command names none.
func (a *app) keepRules(ctx context.Context, thread string) error {
	if !a.onDemand() {
		return nil
	}
	folder, now := a.visit.Folder(), a.visit.Config
	last, err := folder.RanUnder(a.project, thread)
	if err != nil || last == now {
		return err
	}
	// The user's own file takes the place of the defaults for every thread.
	if chosen := a.namedConfig || last == "" && now == local.UserFile(); !chosen {
		switch _, err := a.client.Get(ctx, thread); {
		case err == nil:
			const none = "the defaults"
			return usage("thread %s last ran under %s, and this Belay has %s", thread, cmp.Or(last, none), cmp.Or(now, none)).
				try("Name the file that it is to have: %s, or `belay up --config FILE` for all threads.", a.belay("run --thread %s --config FILE TEXT", thread))
		case !refusedAs(err, contracts.CodeNotFound):
			return err
		}
	}
	return folder.RunsUnder(a.project, thread, now)
}

func (a *app) inheritRules(fork, source string) error {
	if !a.onDemand() {
		return nil
	}
	file, err := a.visit.Folder().RanUnder(a.project, source)
	if err != nil {
		return err
	}
	return a.visit.Folder().RunsUnder(a.project, fork, file)
}
