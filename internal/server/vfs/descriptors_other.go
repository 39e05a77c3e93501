//go:build !unix

package vfs

// DescriptorLimit is how many files and sockets the process may have open.
func DescriptorLimit() int { return 1 << 20 }
