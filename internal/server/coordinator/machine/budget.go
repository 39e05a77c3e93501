package machine

import (
	"maps"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/wire"
)

// Budget is the memory for the state of all a node's machines. It refuses only claims, so that what was committed
// always loads. It is safe for concurrent use.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// NewBudget returns a budget of coordinator.state.max.bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Need is what memory is claimed for. Its value is how many eighths of the budget may then be in use,
// so that newcomers are refused first, and what lasts never takes the room of members and transactions.
type Need int64

// The needs.
const (
	Newcomer Need = 6 // A group or a transactional id that is new.
	Lasting  Need = 7 // More that a group keeps once its members have gone.
	Passing  Need = 8 // What ends with a session or a transaction.
)

// Account is one machine's part of a budget. With no budget it grants every claim.
type Account struct {
	Budget  *Budget
	charged int64
}

// Claim takes memory until the next Settle. If there is none, it returns an error of the given kind.
func (a *Account) Claim(need Need, bytes int, refusal *kerr.Error) error {
	b := a.Budget
	if b == nil || bytes <= 0 {
		return nil
	}
	for {
		used := b.used.Load()
		if used+int64(bytes) > b.limit/8*int64(need) {
			return wire.Errorf(refusal, "the broker's groups and transactional ids take %d bytes, which leaves no room for this; "+
				"delete unused groups, or raise coordinator.state.max.bytes from %d", used, b.limit)
		}
		if b.used.CompareAndSwap(used, used+int64(bytes)) {
			a.charged += int64(bytes)
			return nil
		}
	}
}

// Exhausted reports whether the whole budget is in use.
func (a *Account) Exhausted() bool { return a.Budget != nil && a.Budget.used.Load() >= a.Budget.limit }

// Settle replaces the machine's claims with what it turns out to hold.
func (a *Account) Settle(bytes int) {
	if change := int64(bytes) - a.charged; change != 0 && a.Budget != nil {
		a.Budget.used.Add(change)
		a.charged += change
	}
}

// Peak tells when the maps of a state are worth making anew, since a map never shrinks.
type Peak int

// Halved reports whether size is under half of the largest since it last did so.
func (p *Peak) Halved(size int) bool {
	const negligibleBytes = 16 << 10
	halved := *p > negligibleBytes && size < int(*p)/2
	if halved || size > int(*p) {
		*p = Peak(size)
	}
	return halved
}

// Shrink replaces a map with one that is no larger than its entries need.
func Shrink[K comparable, V any](m *map[K]V) {
	if *m != nil {
		*m = maps.Collect(maps.All(*m))
	}
}
