package hosts

import (
	"net/netip"
	"slices"
	"testing"
)

func TestTheBusiestHostHasTheMostBeyondItsAllowanceOrElseTheOldest(t *testing.T) {
	var crowd Crowd[string]
	want := func(allowances map[netip.Addr]int, members ...string) {
		t.Helper()
		if got := crowd.Busiest(allowances); !slices.Equal(got, members) {
			t.Errorf("with allowances %v the busiest are %q, want %q", allowances, got, members)
		}
	}
	a, b := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	crowd.Add(a, "a1")
	crowd.Add(b, "b1")
	want(nil, "a1")
	crowd.Add(b, "b2")
	want(nil, "b1", "b2")
	want(map[netip.Addr]int{a: 5, b: 7}, "a1")
	crowd.Add(a, "a2")
	crowd.Add(a, "a3")
	crowd.Remove(a, "a1")
	crowd.Remove(a, "a1")
	want(nil, "b1", "b2")

	for _, member := range []string{"2", "3", "1"} {
		crowd.Remove(a, "a"+member)
		crowd.Remove(b, "b"+member)
	}
	if want(nil); crowd.Len() > 0 || len(crowd.byHost) > 0 {
		t.Errorf("%d members and %d hosts are left", crowd.Len(), len(crowd.byHost))
	}
}
