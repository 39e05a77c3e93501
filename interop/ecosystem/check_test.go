package ecosystem

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// patience bounds every wait. It only decides how long a failure takes.
const patience = 4 * time.Minute

var slow = flag.Bool("slow", false, "run the scenarios, which take minutes")

func skipUnlessSlow(t *testing.T) {
	t.Helper()
	if !*slow {
		t.Skip("pass -slow to run it")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually repeats check until it passes. Each try is bounded, so that one which hangs is not the last.
func eventually(t *testing.T, check func(ctx context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), patience/8)
		err := check(ctx)
		cancel()
		if err == nil {
			return
		}
		if t.Failed() || time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func same[T any](what string, got, want T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%.4000s", what, diff)
	}
	return nil
}

func sameInAnyOrder(what string, got, want []string) error {
	return same(what, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func atLeast[T int | int64](what string, got, want T) error {
	if got < want {
		return fmt.Errorf("%s: got %d, want at least %d", what, got, want)
	}
	return nil
}

// numbers returns the integers of [from, to) as text.
func numbers(from, to int) (list []string) {
	for n := from; n < to; n++ {
		list = append(list, strconv.Itoa(n))
	}
	return list
}
