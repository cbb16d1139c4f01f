package cli

import (
	"bufio"
	"os"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// onAsk is what becomes of a request that no one is asked about here.
type onAsk string

const (
	askWait onAsk = "wait"
	askDeny onAsk = "deny"
	askFail onAsk = "fail"
)

// answers are the lines that settle requests.
type answers struct {
	from *os.File
	// typed is set if they come from a person, who must see each request first.
	typed bool
	lines chan line
	// ended is set once there are no more to be had, and otherwise applies from then on.
	ended     bool
	otherwise onAsk
	// since is when the prompt went up. Before settled, a line may be meant for
	// a prompt that someone else took away.
	since, settled time.Time
}

type line struct {
	text string
	read time.Time
}

// answersFrom is the one place that decides who answers. A pipe may carry anyone's text,
// so it counts only if piped says so. A person is asked only if they can see the prompt.
func answersFrom(piped, visible bool, otherwise onAsk) *answers {
	s := &answers{from: os.Stdin, otherwise: otherwise}
	switch atTerminal := screen.IsTerminal(os.Stdin); {
	case piped && !atTerminal:
	case !visible:
		s.ended = true
	case atTerminal:
		s.typed = true
	default:
		keyboard, err := screen.OpenTerminal()
		s.from, s.typed, s.ended = keyboard, err == nil, err != nil
	}
	return s
}

// away reports whether the person's terminal is another job's for now. To read it would
// suspend this process, which could then send no Stop.
func (s *answers) away() bool { return s.typed && screen.InBackground(s.from) }

// listen discards what was typed ahead. Nothing is read before the first call.
func (s *answers) listen() {
	if s.typed {
		s.ended = screen.DiscardInput(s.from) != nil
		s.since = time.Now()
	}
	if s.lines != nil {
		return
	}
	s.lines = make(chan line)
	go func() {
		defer close(s.lines)
		in := bufio.NewScanner(s.from)
		for in.Buffer(nil, contracts.MaxBody); in.Scan(); {
			s.lines <- line{strings.Trim(in.Text(), "\ufeff \t"), time.Now()}
		}
	}()
}

// interrupt notes that the prompt was taken away, perhaps from under a finger.
func (s *answers) interrupt() { s.settled = time.Now().Add(time.Second) }
