package config

// openFileLimit returns how many files and sockets the process may have open, which Windows does not limit.
func openFileLimit() int { return maxInt }
