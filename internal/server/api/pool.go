package api

import "sync"

// maxPooledPartitions bounds what a pooled request keeps from one use to the next.
const maxPooledPartitions = 4096

// pool recycles the scratch space of requests. The zero value is ready.
type pool[T any] struct{ free sync.Pool }

func (p *pool[T]) get() *T {
	if value, ok := p.free.Get().(*T); ok {
		return value
	}
	return new(T)
}

func (p *pool[T]) put(value *T) { p.free.Put(value) }

// emptied returns s with nothing in it, keeping its memory unless that is large.
func emptied[T any](s []T) []T {
	if cap(s) > maxPooledPartitions {
		return nil
	}
	clear(s)
	return s[:0]
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
