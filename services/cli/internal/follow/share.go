package follow

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
)

// share tells one message's part of a thread's work from that of other people's messages.
// A child, a request or a background command belongs to the run in which it began.
type share struct {
	// all is set if the thread was picked up with no message, which makes all of it ours.
	all bool
	// root is set while the root's latest run is ours.
	root bool
	// children work for us, except while personal says that a person has sent to one.
	children, personal map[string]bool
	// subagents is set once we have had one, as its end can wake the root.
	subagents bool
	// requests are ours, and open.
	requests map[string]bool
	// background are our commands whose end will wake the root, and others are the rest.
	background, others []string
}

func shareOf(before contracts.Thread, all bool) share {
	s := share{all: all, children: map[string]bool{}, personal: map[string]bool{}, requests: map[string]bool{}}
	s.list(before.Background)
	return s
}

// has reports whether what a child does now is ours. The root's id is empty.
func (s *share) has(child string) bool {
	return s.all || child == "" && s.root || s.children[child] && !s.personal[child]
}

func (s *share) hasRequest(id string) bool { return s.all || s.requests[id] }

// hasWakeup reports whether the root wakes to something of ours. An agent does not say
// why it begins a turn, so that is another's only if we have left nothing to explain it.
func (s *share) hasWakeup(m contracts.Message) bool {
	if m.Unprompted {
		return s.all || len(s.background) > 0 || s.subagents || s.root && len(s.others) == 0
	}
	return s.all || slices.ContainsFunc(m.Results, func(child string) bool { return s.children[child] })
}

func (s *share) see(e contracts.Event, cast conversation.Children) {
	switch d := e.Data.(type) {
	case *contracts.ChildCreated, *contracts.ChildResumed:
		c := cast[e.Child]
		s.children[e.Child] = s.has(c.Parent)
		s.subagents = s.subagents || s.children[e.Child] && c.Kind == contracts.ChildNative && c.Parent == ""
	case *contracts.MessageDelivered:
		if !d.Steer && d.Continues == "" && !d.Unprompted && len(d.Results) == 0 {
			s.personal[e.Child] = d.Origin == contracts.OriginUser
		}
	case *contracts.RequestRaised:
		s.requests[d.ID] = s.has(e.Child)
	case *contracts.RequestSettled:
		delete(s.requests, d.Request)
	case *contracts.AgentBackground:
		if e.Child == "" {
			s.list(d.Commands)
		}
	default:
	}
}

// list takes all that is now in the background. Commands have no ids, so of two with the
// same text ours counts as the last to end: a needless wait is better than a false success.
func (s *share) list(commands []string) {
	ours, others := s.background, s.others
	s.background, s.others = nil, nil
	for _, c := range commands {
		if take(&ours, c) || !take(&others, c) && s.has("") {
			s.background = append(s.background, c)
		} else {
			s.others = append(s.others, c)
		}
	}
}

// take removes one command from a list, and reports whether it was there.
func take(list *[]string, command string) bool {
	i := slices.Index(*list, command)
	if i >= 0 {
		*list = slices.Delete(*list, i, i+1)
	}
	return i >= 0
}
