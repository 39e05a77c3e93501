package checker

import "testing"

func TestTwoOwnersAreFoundOnlyIfBothAreProven(t *testing.T) {
	by := func(member int, kind Kind) Event { return Event{Kind: kind, Member: member} }
	judge(t, []Event{by(1, Assign)}, map[string]verdict{
		"a handover":                  {[]Event{by(1, Claim), by(1, Claimed), by(2, Assign), by(2, Claim), by(2, Claimed)}, ""},
		"the old owner hears late":    {[]Event{by(1, Claim), by(2, Assign), by(2, Claim), by(2, Claimed), by(1, Claimed)}, ""},
		"the old owner is refused":    {[]Event{by(2, Assign), by(2, Claim), by(2, Claimed), by(1, Claim)}, ""},
		"a stale assignment comes":    {[]Event{by(2, Assign), by(2, Claim), by(1, Claim), by(1, Claimed)}, ""},
		"the partition comes back":    {[]Event{by(2, Assign), by(2, Claim), by(2, Claimed), by(1, Assign), by(1, Claim), by(1, Claimed)}, ""},
		"the old owner goes on":       {[]Event{by(2, Assign), by(2, Claim), by(2, Claimed), by(1, Claim), by(1, Claimed)}, TwoOwners},
		"the new owner does not wait": {[]Event{by(2, Assign), by(1, Claim), by(1, Claimed), by(2, Claim), by(2, Claimed)}, TwoOwners},
		"a stranger claims":           {[]Event{by(2, Claimed)}, Phantom},
	})
}

func TestEachAnomalyOfShareGroupsIsFoundAndNothingElse(t *testing.T) {
	r := Record{1, 0}
	join := func(member int) Event { return Event{Kind: Join, Member: member} }
	deliver := func(member int) Event { return Event{Kind: Deliver, Member: member, Record: r} }
	accept, reject, settled, letter := Event{Kind: Accept}, Event{Kind: Reject}, Event{Kind: Settled}, Event{Kind: Letter}
	scan, drained := Event{Kind: Scan, Entries: []Entry{{0, r}}}, Event{Kind: Drained}
	judge(t, []Event{{Kind: Send, Record: r}, join(1)}, map[string]verdict{
		"accepted":                  {[]Event{deliver(1), accept, settled, scan, drained}, ""},
		"an accept with no outcome": {[]Event{deliver(1), accept, join(2), deliver(2), scan, drained}, ""},
		"rejected":                  {[]Event{deliver(1), reject, settled, scan, letter, drained}, ""},
		"a slow member has it too":  {[]Event{join(2), deliver(2), accept, settled, deliver(1)}, ""},
		"never delivered":           {[]Event{scan, drained}, Dropped},
		"released and gone":         {[]Event{deliver(1), scan, drained}, Dropped},
		"rejected with no letter":   {[]Event{deliver(1), reject, scan, drained}, Dropped},
		"out of deliveries":         {[]Event{scan, letter, drained}, Dropped},
		"back after its accept":     {[]Event{deliver(1), accept, settled, join(2), deliver(2)}, Returned},
	})
}
