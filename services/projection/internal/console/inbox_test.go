package console

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/projection/internal/access"
)

func TestCardShowsWhereALinkLeads(t *testing.T) {
	t.Parallel()
	p := &page{Regions: map[string][]part{}}
	p.addCard("web", contracts.Request{Ask: contracts.Ask{Kind: contracts.KindApproval, Action: contracts.Action{
		Paths: []string{"notes.txt", "/etc/hosts"}, Diffs: []contracts.Diff{{Path: "notes.txt", New: "x\n"}},
	}}})
	require.NoError(t, p.err)
	require.Contains(t, string(p.Regions["cards"][0].HTML), "also touches <code>/etc/hosts</code>")
	require.NotContains(t, string(p.Regions["cards"][0].HTML), "<code>notes.txt</code>")
}

func TestOnlyAScreenedRequestCanBeAllowedOrAnswered(t *testing.T) {
	t.Parallel()
	for kind, button := range map[contracts.RequestKind]string{contracts.KindApproval: "Allow", contracts.KindQuestion: "Answer"} {
		for state, disabled := range map[contracts.RequestState]bool{contracts.StateRaised: true, contracts.StatePending: false} {
			p := &page{Regions: map[string][]part{}, Who: access.Principal{Roles: map[string]access.Role{"web": contracts.RoleApprover}}}
			p.addCard("web", contracts.Request{State: state, Ask: contracts.Ask{Kind: kind}})
			require.NoError(t, p.err)
			card := string(p.Regions["cards"][0].HTML)
			require.Contains(t, card, ">"+button+"<")
			require.Equal(t, disabled, strings.Contains(card, " disabled>"+button+"<"), "whether %s is disabled while %s", button, state)
		}
	}
}

func TestCardsPastTheSizeOfAPageWaitTheirTurn(t *testing.T) {
	t.Parallel()
	p := &page{Regions: map[string][]part{}}
	heavy := contracts.Request{Ask: contracts.Ask{Kind: contracts.KindApproval, Action: contracts.Action{Command: strings.Repeat("\x01", contracts.MaxInline)}}}
	p.addCards(t.Context(), new(wholeActions), "web", contracts.RequestPage{Requests: slices.Repeat([]contracts.Request{heavy}, mostCards)})
	require.Less(t, len(p.Regions["cards"]), 10)
	require.Equal(t, "more-web", p.Regions["cards"][len(p.Regions["cards"])-1].ID)
	p.addCards(t.Context(), new(wholeActions), "other", contracts.RequestPage{Requests: []contracts.Request{{Thread: "t"}}})
	require.Equal(t, "card-other.t.", p.Regions["cards"][len(p.Regions["cards"])-1].ID)
}
