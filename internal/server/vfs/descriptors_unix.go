//go:build unix

package vfs

import "syscall"

// DescriptorLimit is how many files and sockets the process may have open.
func DescriptorLimit() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // On failure, the usual limit stands.
	return int(min(limit.Cur, 1<<20))
}
