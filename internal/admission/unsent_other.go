//go:build !linux && !darwin

package admission

import "net"

// limitUnsent leaves the kernel's own limit.
func limitUnsent(net.Conn) {}
