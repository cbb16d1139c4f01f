// Command agent is the chaos test's ACP agent. A word of each prompt says how
// it behaves, and it writes down all that it receives and does.
package main

import (
	"crypto/rand"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/belay-run/belay/e2e/chaos/evidence"
)

var (
	path   = flag.String("evidence", "", "the `file` to append to")
	task   = flag.Bool("task", false, "work as a delegated task")
	plain  = flag.Bool("plain", false, "neither take steers nor resume sessions")
	writer = flag.String("writer", "", "only give signs of life, for the `witness` with this id")
)

func main() {
	flag.Parse()
	file, err := os.OpenFile(*path, os.O_WRONLY|os.O_APPEND, 0)
	check(err)
	dir, err := os.Getwd()
	check(err)
	w := witness{evidence.Witness{ID: rand.Text()[:8], Workspace: filepath.Base(dir), Task: *task}, file}
	if *writer != "" {
		signal.Ignore(syscall.SIGTERM)
		w.ID = *writer
		w.live(20 * time.Millisecond)
	}
	go w.live(100 * time.Millisecond)
	(&agent{witness: w, peer: newPeer(os.Stdout)}).serve()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func crash() { log.Fatal("crashing, as the prompt says") }

type witness struct {
	evidence.Witness
	file *os.File
}

func (w witness) note(fact evidence.Fact) {
	fact.Witness, fact.Time = w.Witness, time.Now()
	check(evidence.Append(w.file, fact))
}

// live gives signs of life for ever. A process that Belay has leaked ends once
// the test takes the file away.
func (w witness) live(every time.Duration) {
	for tick := time.Tick(every); ; <-tick {
		_, err := os.Stat(*path)
		check(err)
		w.note(evidence.Fact{Kind: evidence.Alive})
	}
}
