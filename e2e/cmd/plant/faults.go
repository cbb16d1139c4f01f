package main

import (
	"fmt"
	"slices"
)

// fault breaks one piece of code. That code must be inside a function, and occur once in its
// folder and those under it. It is compared by its tokens, so files, line breaks and comments
// do not matter.
type fault struct {
	name          string
	in            string
	sound, broken string
}

var faults = slices.Concat(kernelFaults, dispatchFaults, nodeFaults, storeFaults)

// quickFaults are those that CI catches: some of each part, which the first few seeds meet.
var quickFaults = []string{
	"settle before teardown", "admit a late sibling",
	"ack a command early", "answer before the effects",
	"ack a run early", "release before the kill is done",
	"commit without the expected sequence",
}

// pick returns the faults that have one of the names, or lie in a folder of that name.
// Without names, it returns all.
func pick(names []string) (picked []fault, err error) {
	if len(names) == 0 {
		return faults, nil
	}
	for _, name := range names {
		found := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.name != name && f.in != name })
		if len(found) == 0 {
			return nil, fmt.Errorf("there is no fault %q: see the lists in e2e/cmd/plant", name)
		}
		picked = append(picked, found...)
	}
	return picked, nil
}
