package machine

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestBudgetIsSharedAndRefusesNewcomersFirst(t *testing.T) {
	budget := NewBudget(800)
	loaded, other := Account{Budget: budget}, Account{Budget: budget}
	loaded.Settle(500)
	for _, need := range []Need{Newcomer, Lasting, Passing} {
		if err := other.Claim(need, 100, kerr.PolicyViolation); err != nil {
			t.Errorf("need %d was refused early: %v", need, err)
		}
		if err := other.Claim(need, 1, kerr.PolicyViolation); !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("past its part, need %d got %v", need, err)
		}
	}
	if loaded.Settle(5000); !other.Exhausted() || other.Claim(Newcomer, 0, kerr.PolicyViolation) != nil {
		t.Error("past the limit, the budget must be exhausted and still grant nothing")
	}
	loaded.Settle(0)
	if other.Settle(0); budget.used.Load() != 0 {
		t.Errorf("%d bytes are left in use", budget.used.Load())
	}
}
