package sandbox

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Where a filter finds the parts of a system call. The arguments are their low halves.
const (
	numberAt = 0
	archAt   = 4
	arg0At   = 16
	arg1At   = 24
)

var architectures = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}

// absent are calls that reach past the walls, and that programs do without. Keyrings are the user's,
// in any namespace, and io_uring makes sockets where no filter sees it.
var absent = []uint32{unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_IO_URING_SETUP}

// filter closes what neither namespaces nor Landlock do. NoUnixSockets is for a Landlock that
// would let a program connect to any daemon's.
func filter(noUnixSockets bool) error {
	arch, known := architectures[runtime.GOARCH]
	if !known {
		return fmt.Errorf("there is no seccomp filter for %s", runtime.GOARCH)
	}
	const x32 = 0x40000000 // Calls of another architecture have other numbers.
	load := func(at uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: at, Size: 4} }
	missing := bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	forbidden := bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	program := []bpf.Instruction{
		load(archAt),
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: arch, SkipTrue: 1},
		missing,
		load(numberAt),
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: x32, SkipTrue: 1},
		missing,
	}
	for _, call := range absent {
		program = append(program, bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: call, SkipTrue: 1}, missing)
	}
	refuse := func(call, argument, value uint32) {
		program = append(program,
			load(numberAt), bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: call, SkipTrue: 3},
			load(argument), bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: value, SkipTrue: 1}, forbidden)
	}
	refuse(unix.SYS_SOCKET, arg0At, unix.AF_VSOCK) // It leads to a virtual machine's host.
	refuse(unix.SYS_IOCTL, arg1At, unix.TIOCSTI)   // It types into a terminal.
	if noUnixSockets {
		refuse(unix.SYS_SOCKET, arg0At, unix.AF_UNIX)
	}
	code, err := bpf.Assemble(append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}))
	if err != nil {
		return err
	}
	//nolint:gosec // Both types are the kernel's sock_filter, and the program is short.
	header := unix.SockFprog{Len: uint16(len(code)), Filter: (*unix.SockFilter)(unsafe.Pointer(&code[0]))}
	// Without the flag, older kernels slow the whole tree down to guard it against itself.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&header))) //nolint:gosec // The kernel reads it.
	if errno != 0 {
		return fmt.Errorf("load the seccomp filter: %w", errno)
	}
	return nil
}
