// Package version says which release of Belay a program is.
package version

import "runtime/debug"

// stamp is set by scripts/dist.sh, through the linker.
var stamp string

// String returns the version of an archive, or else the one that Go recorded: the
// module's after `go install`, and the commit's in a clone. Failing both, it is "devel".
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
