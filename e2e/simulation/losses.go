package simulation

import (
	"regexp"
	"time"

	"github.com/belay-run/belay/contracts"
)

// losses follow what becomes of a family's environments when their nodes die.
type losses struct {
	// hosts has the node of each environment that dispatch takes to be alive.
	hosts map[uint64]string
	// trail has the types of the events since the last run began, but for those aside.
	trail string
}

// onlyAsked is the plainest run that does nothing but wait for a person.
var onlyAsked = regexp.MustCompile(`message.delivered tool.started request.raised request.pending thread.quarantined (\S+ )*$`)

// aside are the events that give the agent nothing to do, and begin none of its work.
var aside = regexp.MustCompile(`^(command\.refused|agent\.(text|usage)|message\.(queued|edited|moved|removed)|schedule\..*)$`)

func (l *losses) follow(w *witness, f *family, e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.RunStarted:
		l.hosts[data.Epoch], l.trail = data.Node, ""
	case *contracts.EnvironmentReleased:
		delete(l.hosts, data.Epoch)
	case *contracts.ThreadQuarantined:
		delete(l.hosts, data.Epoch)
	case *contracts.RequestRaised:
		if data.Host != "" { // Its call is at work.
			l.trail += "host "
		}
	case *contracts.RunEnded:
		if data.Outcome == contracts.RunPaused && f.quarantines > 0 {
			w.count("run.ended paused by a lost node")
		}
		if data.Outcome == contracts.RunAbandoned && len(f.children) == 0 && onlyAsked.MatchString(l.trail) {
			w.violate("run %s of %s only waited for a person, and lost its request with its node", e.Run, f.ref.Thread)
		}
	}
	if !aside.MatchString(string(e.Type)) {
		l.trail += string(e.Type) + " "
	}
}

// awaitNotice keeps a dead node away until dispatch has given up its environments, which
// its heartbeat alone must bring about.
func (p *process) awaitNotice() {
	hosted := func() bool {
		for _, f := range p.families {
			for _, node := range f.losses.hosts {
				if node == p.name {
					return true
				}
			}
		}
		return false
	}
	for began := time.Now(); hosted() && rest(p.life, 200*time.Millisecond); {
		// This is less than the longer stop_timeout, which would also end them.
		if time.Since(began) > 45*time.Second {
			p.violate("%s has long been dead, and dispatch has not noticed", p.name)
			return
		}
	}
}
