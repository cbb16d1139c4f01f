package environment

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/origin"
)

// relayGit lets the site's trees fetch what a workspace needs. The function adds the submodules of the
// commit that the workspace began with, once the folder is there.
func (s *Site) relayGit(
	ctx context.Context, ws contracts.Workspace, place wire.Place,
) (began func(contracts.Checkpoint) error, err error) {
	var relay *origin.Relay
	err = s.host.RelayGit(ctx, func(guest origin.Guest) (_ *origin.Relay, err error) {
		guest.Workspace = ws
		relay, err = s.Keeper.Relay(ctx, s.seat.Ref, place, guest)
		return relay, err
	})
	return func(known contracts.Checkpoint) error {
		if relay == nil { // There are no walls to get past.
			return nil
		}
		return relay.Began(ctx, known.Start())
	}, err
}

// forRewind returns a site whose git can fetch what a rewind brings back, such as a submodule, until ctx ends.
func (s *Site) forRewind(ctx context.Context, chore wire.Chore) *Site {
	if s.launched {
		return s
	}
	own := *s
	own.host = s.Choose(s.seat, nil)
	began, err := own.relayGit(ctx, chore.Workspace, chore.Place)
	if err == nil {
		err = began(chore.Place.Checkpoint)
	}
	if err != nil {
		s.Log.Debug("a rewind cannot fetch", "error", err) // It reports what it then lacks.
	}
	return &own
}
