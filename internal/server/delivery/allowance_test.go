package delivery

import (
	"testing"

	"github.com/klamm-io/klamm/internal/server/auth"
)

func TestOnePrincipalCannotUseUpAnAllowance(t *testing.T) {
	a := allowance{limit: 32}
	fill := func(who auth.Principal) (taken int) {
		for a.take(who, 1) {
			taken++
		}
		return taken
	}
	for i, want := range []int{32, 2, 2, 2, 2, 0} {
		if got := fill(auth.Principal(rune('a' + i))); got != want {
			t.Errorf("principal %d took %d, want %d", i, got, want)
		}
	}
	a.giveBack("a", 32)
	if got := fill("f"); got != 24 {
		t.Errorf("once the first had left, the last took %d, want 24", got)
	}
}
