package agents

import (
	"fmt"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/belay-run/belay/contracts"
)

// Identity is the program that a preset knows how to make ask. Another that has the
// same file name would ignore the preset's arguments, and act unasked.
type Identity struct {
	// Name is what the program calls itself in the handshake. It is empty if any will do.
	Name string
	// Package is the one on npm, with the version that Belay is tested with.
	Package string
}

// Verify refuses another program, an older version, and another major version. Later
// versions pass, as agents update themselves. An entry's own command is held to the
// same: a wrapper passes the handshake on.
func (id Identity) Verify(name, version string) error {
	if id.Name == "" {
		return nil
	}
	tested := id.Package[strings.LastIndexByte(id.Package, '@')+1:]
	have, want := "v"+strings.TrimPrefix(version, "v"), "v"+tested
	if name == id.Name && semver.Major(have) == semver.Major(want) && semver.Compare(have, want) >= 0 {
		return nil
	}
	found := "does not say what it is"
	if name != "" {
		found = fmt.Sprintf("is %q, version %q", contracts.Abridge(name, contracts.MaxLabel), contracts.Abridge(version, contracts.MaxLabel))
	}
	return fmt.Errorf("its program %s, and Belay can make only %s %s or a later %s.x ask before it acts: "+
		"remove that program and run `npm install -g %s`, or give the path of the right one as the agent's `command`",
		found, id.Name, tested, strings.TrimPrefix(semver.Major(want), "v"), id.Package)
}
