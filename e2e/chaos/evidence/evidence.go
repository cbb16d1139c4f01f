// Package evidence is what agents and their descendants write down for themselves,
// so that the chaos test need not take the journal's word.
package evidence

import (
	"bytes"
	"encoding/json"
	"os"
	"time"
)

// Kind says what a fact is about.
type Kind string

// The kinds of fact. Each also shows that its environment lived at the time.
const (
	Alive     Kind = "alive"
	Received  Kind = "received"
	Continued Kind = "continued"
	Ran       Kind = "ran"
	// Saw lists the workspace as a prompt finds it, and Wrote names the file that it adds.
	Saw   Kind = "saw"
	Wrote Kind = "wrote"
	// Spawned and Finished are about a native subagent.
	Spawned  Kind = "spawned"
	Finished Kind = "finished"
)

// Witness is one environment: an agent's process and all its descendants.
type Witness struct {
	ID string
	// Workspace is the name of its folder, which a family shares.
	Workspace string
	Task      bool `json:",omitempty"`
}

// Fact is one line of the file.
type Fact struct {
	Witness
	Time time.Time
	Kind Kind
	// Text is the message, the command that ran as Call, or the subagent's title.
	Text  string   `json:",omitempty"`
	Call  string   `json:",omitempty"`
	Files []string `json:",omitempty"`
}

// Append adds a fact in one write, so that the lines of processes never mix.
func Append(file *os.File, fact Fact) error {
	// The newline comes first, to end a line whose writer was killed halfway.
	line, err := json.Marshal(fact)
	if err == nil {
		_, err = file.Write(append([]byte{'\n'}, line...))
	}
	return err
}

// Read returns the facts that were written in full.
func Read(path string) (facts []Fact, err error) {
	text, err := os.ReadFile(path)
	for line := range bytes.Lines(text) {
		var fact Fact
		if json.Unmarshal(line, &fact) == nil {
			facts = append(facts, fact)
		}
	}
	return facts, err
}
