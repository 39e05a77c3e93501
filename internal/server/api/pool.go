package api

// maxPooledPartitions bounds what a pooled request keeps from one use to the next.
const maxPooledPartitions = 4096

// emptied returns s with nothing in it, keeping its memory unless that is large.
func emptied[T any](s []T) []T {
	if cap(s) > maxPooledPartitions {
		return nil
	}
	clear(s)
	return s[:0]
}
