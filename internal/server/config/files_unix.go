//go:build unix

package config

import "syscall"

// openFileLimit returns how many files and sockets the process may have open.
func openFileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return maxInt
	}
	return int(min(limit.Cur, maxInt))
}
