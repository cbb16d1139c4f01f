package console

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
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
