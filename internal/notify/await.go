package notify

import (
	"context"
	"sync"
)

// Await waits on cond until done returns true, and reports whether that came before the end of ctx.
// The caller holds cond's lock, under which done runs.
func Await(ctx context.Context, cond *sync.Cond, done func() bool) bool {
	if done() {
		return true
	}
	defer context.AfterFunc(ctx, func() {
		cond.L.Lock()
		defer cond.L.Unlock()
		cond.Broadcast()
	})()
	for ctx.Err() == nil {
		if cond.Wait(); done() {
			return true
		}
	}
	return false
}
