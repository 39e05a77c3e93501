package replica_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// rewrite ends a leader's epoch and empties its log, as the next epoch may while the old one can still be found.
func (n *node) rewrite(p *replica.Partition) {
	p.Resign()
	n.f.must(n.store.Reset([]storage.Cut{{Log: n.log()}})[0])
}

func TestEndedLeaderTellsNoFollowerToCutItsLog(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.commit("a")
		heal := f.cut(1, 2)
		f.nodes[1].rewrite(f.leader())
		heal()
		f.wantValues(2, "0:a")
	})
}

func TestEndedLeaderTellsNoConsumerOfALaterEpochsLog(t *testing.T) {
	withOrders(t, ids(1), ids(1), func(f *fixture) {
		f.commit("a", "b")
		p := f.leader()
		f.nodes[1].rewrite(p)
		for name, err := range map[string]error{
			"Fetch":         second(p.Fetch(1, replica.ReadUncommitted, 1<<20, true)),
			"Earliest":      second(p.Earliest()),
			"Latest":        second(p.Latest(replica.ReadUncommitted)),
			"OffsetForTime": second(p.OffsetForTime(0, replica.ReadUncommitted)),
			"MaxTimestamp":  second(p.MaxTimestamp(replica.ReadUncommitted)),
			"DeleteBefore":  trim(f, 1).Err,
			"EndOfEpoch":    second(p.EndOfEpoch(0)),
		} {
			if !errors.Is(err, kerr.NotLeaderForPartition) {
				f.t.Errorf("%s gives error %v", name, err)
			}
		}
	})
}

func second[T any](_ T, err error) error { return err }
