package bufferpool

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

type outcome struct {
	buf []byte
	err error
}

// ask starts a Get, and returns once it has been answered or has begun to wait.
func ask(ctx context.Context, p *BufferPool, size int, maxWait time.Duration) <-chan outcome {
	answer := make(chan outcome, 1)
	go func() {
		buf, err := p.Get(ctx, size, maxWait)
		answer <- outcome{buf, err}
	}()
	synctest.Wait()
	return answer
}

func TestBudgetHoldsAndIdleMemoryNeverRefuses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const total = 20_000
		p := New(total, rapid.IntRange(1, 30_000).Draw(t, "largest"), nil)
		var held [][]byte
		used := 0
		for _, size := range rapid.SliceOf(rapid.IntRange(-5000, 9000)).Draw(t, "sizes") {
			if size > 0 {
				buf := p.TryGet(size)
				if (buf != nil) != (used+p.round(size) <= total) || buf != nil && (cap(buf) < size || len(buf) != 0) {
					t.Fatalf("with %d in use, asked for %d and got %d", used, size, cap(buf))
				}
				if buf != nil {
					held, used = append(held, buf), used+cap(buf)
				}
			} else if len(held) > 0 {
				i := -size % len(held)
				p.Put(held[i])
				used -= cap(held[i])
				held = slices.Delete(held, i, i+1)
			}
			if used+p.idleSum > total || p.Stats().AvailableBytes != total-used {
				t.Fatalf("%d in use, %d idle, %+v", used, p.idleSum, p.Stats())
			}
		}
	})
}

func TestSteadyLoadAllocatesNothing(t *testing.T) {
	p := New(1<<20, 10_000, nil)
	if n := testing.AllocsPerRun(100, func() {
		small, full := p.TryGet(700), p.TryGet(10_000)
		p.Put(small)
		p.Put(full)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestWaitersAreServedStrictlyInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(2048, 512, func() {})
		held := [][]byte{p.TryGet(512), p.TryGet(512), p.TryGet(512), p.TryGet(512)}
		large, small := ask(t.Context(), p, 1500, time.Hour), ask(t.Context(), p, 512, time.Hour)
		for i, want := range [][2]int{{0, 0}, {0, 0}, {1, 0}, {1, 1}} {
			p.Put(held[i])
			synctest.Wait()
			if got := [2]int{len(large), len(small)}; got != want || p.TryGet(1) != nil {
				t.Fatalf("after release %d, served %v, want %v and no newcomer", i, got, want)
			}
		}
	})
}

func TestWaiterThatGivesUpLetsTheNextProceed(t *testing.T) {
	for _, want := range []error{ErrExhausted, context.Canceled} {
		synctest.Test(t, func(t *testing.T) {
			p := New(2048, 512, func() {})
			p.TryGet(1024)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			head, next := ask(ctx, p, 2000, time.Second), ask(t.Context(), p, 512, time.Hour)
			if errors.Is(want, context.Canceled) {
				cancel()
			}
			if head, next := <-head, <-next; !errors.Is(head.err, want) || next.err != nil {
				t.Errorf("got %v and %v, want %v and nil", head.err, next.err, want)
			}
			if s := p.Stats(); s.AvailableBytes != 512 || s.Waiters != 0 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestHopelessRequestsFailAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, p := time.Now(), New(1024, 512, func() {})
		tooLarge := <-ask(t.Context(), p, 1025, time.Hour)
		p.TryGet(1024)
		impatient, waiting := <-ask(t.Context(), p, 1, 0), ask(t.Context(), p, 1, time.Hour)
		p.Close()
		got := []error{tooLarge.err, impatient.err, (<-waiting).err, (<-ask(t.Context(), p, 1, time.Hour)).err}
		if !slices.Equal(got, []error{ErrExhausted, ErrExhausted, ErrClosed, ErrClosed}) || time.Since(start) != 0 {
			t.Errorf("got %v after %v", got, time.Since(start))
		}
	})
}
