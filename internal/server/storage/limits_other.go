//go:build !unix

package storage

// descriptorLimit is how many files and sockets the process may have open.
func descriptorLimit() int { return 1 << 20 }
