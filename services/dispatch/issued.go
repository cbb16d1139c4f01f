package dispatch

import (
	"weak"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/thread"
)

// issued remembers the states whose effects this replica has seen through, all of
// them. Senders repeat themselves when dispatch is behind. If each repeat issued
// every effect again, it would cost more than new input, and put dispatch further behind.
type issued struct {
	states *lru.Cache[contracts.Ref, weak.Pointer[thread.Family]]
}

func newIssued() issued {
	const families = 4096
	states, _ := lru.New[contracts.Ref, weak.Pointer[thread.Family]](families) // It only fails for a size below 1.
	return issued{states}
}

func (i issued) add(f *thread.Family) { i.states.Add(f.Ref, weak.Make(f)) }

// has goes by identity, so it is false once the journal has read another replica's commit.
func (i issued) has(f *thread.Family) bool {
	state, _ := i.states.Get(f.Ref)
	return state.Value() == f
}
