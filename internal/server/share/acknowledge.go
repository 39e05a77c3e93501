package share

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/wire"
)

// The types of acknowledgement, as the protocol numbers them.
const (
	Gap int8 = iota
	Accept
	Release
	Reject
	Renew // KIP-1222.
)

var actions = [...]action{Gap: finish, Accept: finish, Release: release, Reject: reject, Renew: renew}

// ErrNotHeld refuses an acknowledgement of records that the member has no lock on.
var ErrNotHeld = wire.Errorf(kerr.InvalidRecordState,
	"the member does not hold these records: they were acknowledged before, or their locks ran out, or the partition has moved; "+
		"those that are not done will be delivered again")

var errNoRenewal = wire.Errorf(kerr.InvalidRecordState, "the group does not renew locks; set share.renew.acknowledge.enable")

// Acknowledgement says what became of the offsets from First to Last: one type for all, or one for each.
type Acknowledgement struct {
	First, Last int64
	Types       []int8
}

// CheckAcknowledgements refuses those of one partition if they are malformed.
func CheckAcknowledgements(acks []Acknowledgement, mayRenew bool) error {
	previous := int64(-1)
	for _, a := range acks {
		switch {
		case a.First <= previous || a.Last < a.First || a.Last == math.MaxInt64:
			return wire.Errorf(kerr.InvalidRequest,
				"the acknowledgement of offsets %d to %d is out of order; send ascending ranges that do not overlap", a.First, a.Last)
		case len(a.Types) != 1 && int64(len(a.Types)) != a.Last-a.First+1:
			return wire.Errorf(kerr.InvalidRequest,
				"offsets %d to %d have %d acknowledgement types; send one for all, or one for each", a.First, a.Last, len(a.Types))
		}
		for _, t := range a.Types {
			switch {
			case t < Gap || t > Renew:
				return wire.Errorf(kerr.InvalidRequest, "unknown acknowledgement type %d", t)
			case t == Renew && !mayRenew:
				return wire.Errorf(kerr.InvalidRequest, "a request that renews locks must be of version 2 or later, and set IsRenewAck")
			}
		}
		previous = a.Last
	}
	return nil
}

// Acknowledge applies all the acknowledgements, which have passed [CheckAcknowledgements], or none.
// As in Kafka, it ignores offsets before the start.
func (p *Partition) Acknowledge(owner Owner, now time.Time, acks []Acknowledgement) error {
	for _, a := range acks {
		if err := p.planAcknowledgement(owner, a); err != nil {
			p.edits = p.edits[:0]
			return err
		}
	}
	p.apply(owner, now)
	return nil
}

func (p *Partition) planAcknowledgement(owner Owner, a Acknowledgement) error {
	for first, types := a.First, a.Types; len(types) > 0; {
		same := 1
		for same < len(types) && types[same] == types[0] {
			same++
		}
		end := first + int64(same)
		if same == len(types) {
			end = a.Last + 1
		}
		if types[0] == Renew && !p.rules.Renewal {
			return errNoRenewal
		}
		for r := range p.between(first, end) {
			if r.owner != owner {
				return ErrNotHeld
			}
			p.plan(r.First, r.End, actions[types[0]])
		}
		first, types = end, types[same:]
	}
	return nil
}
