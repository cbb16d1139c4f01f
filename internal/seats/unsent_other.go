//go:build !linux && !darwin

package seats

import "net"

// limitUnsent leaves the kernel's own limit.
func limitUnsent(net.Conn) {}
