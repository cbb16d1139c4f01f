package follow

import "github.com/belay-run/belay/contracts"

// leftovers are the requests that would keep a thread paused if its run ended
// now. The value is set for one that is settled, of which the agent has yet to hear.
type leftovers map[string]bool

func leftoversOf(t contracts.Thread) leftovers {
	left := leftovers{}
	for _, r := range t.Requests {
		if r.Child == t.Child && r.Run != "" {
			left[r.ID] = false
		}
	}
	return left
}

func (left leftovers) see(e contracts.Event) {
	switch d := e.Data.(type) {
	case *contracts.RequestRaised:
		if e.Run != "" { // What a subagent asks pauses nothing.
			left[d.ID] = false
		}
	case *contracts.RequestSettled:
		// The event has no run if the request has outlived its own.
		if e.Run != "" || d.Outcome == contracts.RequestCancelled {
			delete(left, d.Request)
		} else if _, open := left[d.Request]; open {
			left[d.Request] = true
		}
	case *contracts.RequestRepeated:
		if left[d.Request] && d.Wait != 0 {
			delete(left, d.Request)
		}
	case *contracts.RequestDropped:
		delete(left, d.Request)
	case *contracts.RunContinued:
		for _, told := range d.Requests {
			delete(left, told)
		}
	default:
	}
}
