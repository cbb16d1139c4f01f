// Package sandbox raises the walls around a tree of processes. It runs in the shim, just before
// the program starts. Package host decides what is inside them.
//
// With [Namespaces] the tree gets a root folder that has only the mounts of its [Plan], so a
// path that is not listed does not exist there. Its network is a loopback of its own. With
// [Landlock], for hosts that deny namespaces, it shares the host's folders and network, and the
// kernel refuses to open what is not listed.
//
// Either way a seccomp filter closes the ways round, no program gains rights by being setuid,
// and the tree gives way to the node for the processor and for memory.
package sandbox

import (
	"path/filepath"
	"strings"
)

// Method is the means by which files are walled off. The empty one walls off none.
type Method string

// The methods, strongest first.
const (
	Namespaces Method = "namespaces"
	Landlock   Method = "landlock"
)

// Plan describes one tree's walls.
type Plan struct {
	Method Method
	// Mounts are all that the tree has of the host's files. One whose From is missing is passed over.
	// Of two at one path, the later counts.
	Mounts []Mount
	// Hide are paths within those that cannot be opened, as the tree would name them. Landlock
	// cannot hide what lies in a folder that may be written.
	Hide []string
	// Layers is a folder for the changes to layered mounts. Only one tree may use it at a time.
	Layers string
	// Home is the tree's HOME on the host. A folder that is made for the tree gets its owner.
	Home string
	// Memory and Processes bound the tree, unless they are 0. The shim holds it to them.
	Memory    int64
	Processes int
}

// Mount puts a file or a folder of the host's at a path, or with no From an empty folder. Landlock
// leaves everything where it is.
type Mount struct {
	From, To string
	Access   Access
}

// Access is what a tree may do with a mount.
type Access int

// A layered mount can be changed, and the changes stay in Plan.Layers. Where the host cannot lay one
// folder over another, a Toolchain is read-only, and a Cache starts empty.
const (
	Read Access = iota
	Write
	Toolchain
	Cache
)

// system are the folders that programs need and that belong to no person. A list of what to hide
// would miss the next folder in which someone works, or the next daemon's socket.
var system = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys",
	"/nix/store", "/nix/var/nix/profiles", "/gnu/store", "/run/current-system", "/snap",
	"/var/lib/dpkg", "/var/lib/rpm", "/var/lib/ca-certificates", "/var/cache/fontconfig",
}

// System returns the mounts that every tree has.
func System() []Mount {
	mounts := make([]Mount, len(system))
	for i, path := range system {
		mounts[i] = Mount{From: path, To: path}
	}
	return mounts
}

// Within reports whether a clean path is dir, or lies under it.
func Within(dir, path string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && dir != "" && (rest == "" || rest[0] == filepath.Separator || dir == "/")
}
