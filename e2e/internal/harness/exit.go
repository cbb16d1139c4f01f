package harness

import (
	"strings"
	"time"
)

// AwaitExit waits until the service has ended by itself, and returns its exit
// status and the last line that it printed.
func (s *Service) AwaitExit() (status int, lastWords string) {
	s.tb.Helper()
	select {
	case <-s.exited:
	case <-time.After(Patience):
		s.tb.Fatalf("%s did not end", s.Name)
	}
	status, s.cmd = s.cmd.ProcessState.ExitCode(), nil
	log := strings.TrimSpace(s.Log())
	return status, log[strings.LastIndexByte(log, '\n')+1:]
}

// StartFailing starts a service that is down, and then is AwaitExit.
func (s *Service) StartFailing() (status int, lastWords string) {
	s.tb.Helper()
	s.launch()
	return s.AwaitExit()
}
