package shim

import (
	"errors"
	"syscall"
)

// A group is the target of [ProcessGroup]. Its id cannot be reused while it has
// a member. The supervisor looks before each signal and at every pause, and
// stops for good once it finds none.
type group struct {
	id    int
	asked bool
}

func (g *group) terminate() {
	if !g.asked {
		g.asked = true
		signalGroup(g.id, syscall.SIGTERM)
		signalGroup(g.id, syscall.SIGCONT)
	}
}

func (g *group) kill() { signalGroup(g.id, syscall.SIGKILL) }

func (g *group) suspend() { signalGroup(g.id, syscall.SIGSTOP) }

func (g *group) resume() { signalGroup(g.id, syscall.SIGCONT) }

func (g *group) empty(bool) bool { return errors.Is(syscall.Kill(-g.id, 0), syscall.ESRCH) }

// signalGroup refuses the ids that kill takes for "my own group" and "everyone".
func signalGroup(id int, sig syscall.Signal) {
	if id > 1 && id != syscall.Getpgrp() {
		_ = syscall.Kill(-id, sig)
	}
}
