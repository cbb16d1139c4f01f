package driver

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATeardownSaysIfAPromptMayBeUnread(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.Cancel()
		require.Nil(t, p.EndTurn())
		require.Regexp(t, "may be unread", p.take(&p.lines))
	})
	for _, signOfLife := range []func(*peer){func(p *peer) { p.say("main", "hm") }, func(p *peer) { p.stopFor("cancelled") }} {
		inTurn(t, func(p *peer) {
			p.Cancel()
			signOfLife(p)
			p.EndTurn()
			require.NotRegexp(t, "may be unread", p.take(&p.lines))
		})
	}
}
