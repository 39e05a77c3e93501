package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/txn"
)

const (
	// markerTimeout bounds one call to a leader.
	markerTimeout = 5 * time.Second
	// The pause before markers are sent again doubles from one of these to the other.
	minMarkerPause, maxMarkerPause = 2 * time.Millisecond, 500 * time.Millisecond
	// markerPatience is how long a transaction may take to end before that is logged.
	markerPatience = 30 * time.Second
)

var errNoLeader = errors.New("it has no leader")

// carryOut acts on an effect of the machine, on its shard's goroutine.
func (t *Transactions) carryOut(s *shard, effect any, end int64) {
	switch e := effect.(type) {
	case txn.TimedOut:
		t.runtime.warnings.Warn("aborted a transaction that outlasted its transaction.timeout.ms", "transactional_id", e.ID, "timeout", e.Timeout)
	case *txn.Markers:
		ctx := s.loaded
		req := markerRequest{
			Marker: record.Marker{ProducerID: e.Producer.ID, ProducerEpoch: e.Producer.Epoch, CoordinatorEpoch: s.leaderEpoch, Commit: e.Commit},
			Serial: end, // The next transaction is prepared further on in the log.
		}
		t.runtime.goroutines.Go(func() {
			growStack()
			if t.sendMarkers(ctx, req, e) == nil {
				s.submit(txn.Written{Markers: e}, nil)
			}
		})
	}
}

// unmarked is a partition that lacks its marker, and why.
type unmarked struct {
	txn.Partition
	err error
}

// sendMarkers keeps on until every partition has its marker or is gone, or ctx ends.
func (t *Transactions) sendMarkers(ctx context.Context, req markerRequest, markers *txn.Markers) error {
	left, warnAt := markers.Partitions, time.Now().Add(markerPatience)
	for pause := minMarkerPause; ; pause = min(2*pause, maxMarkerPause) {
		failed := t.tryMarkers(ctx, req, left)
		if len(failed) == 0 {
			return nil
		}
		left = make([]txn.Partition, len(failed))
		for i, f := range failed {
			left[i] = f.Partition
		}
		if first := failed[0]; !warnAt.IsZero() && time.Now().After(warnAt) {
			warnAt = time.Time{}
			t.runtime.warnings.Warn("a transaction cannot end until its partitions take writes", "transactional_id", markers.ID,
				"partitions", len(failed), "first", fmt.Sprintf("%s-%d", first.Topic, first.Partition.Partition), "error", first.err)
		}
		if !notify.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// tryMarkers makes one call to each leader, all at once.
func (t *Transactions) tryMarkers(ctx context.Context, req markerRequest, partitions []txn.Partition) (failed []unmarked) {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	var mu sync.Mutex // Guards failed.
	var calls sync.WaitGroup
	groups := byLeader(t.runtime.image.Load(), partitions)
	left := len(groups)
	for leader, targets := range groups {
		call := func() {
			refused := t.callLeader(ctx, leader, markerRequest{req.Marker, req.Serial, targets})
			mu.Lock()
			defer mu.Unlock()
			failed = append(failed, refused...)
		}
		if left--; left > 0 {
			calls.Go(call)
		} else {
			call()
		}
	}
	calls.Wait()
	return failed
}

// byLeader leaves out the partitions that are gone. The image is no older than any that they were added by.
func byLeader(image *metadata.Image, partitions []txn.Partition) map[int32][]markerTarget {
	targets := make(map[int32][]markerTarget)
	for _, p := range partitions {
		if topic := image.Topic(p.Topic); topic != nil && int(p.Partition) < len(topic.Partitions) {
			state := &topic.Partitions[p.Partition]
			targets[state.Leader] = append(targets[state.Leader], markerTarget{p, topic.ID, state.LeaderEpoch})
		}
	}
	return targets
}

func (t *Transactions) callLeader(ctx context.Context, leader int32, req markerRequest) (failed []unmarked) {
	var errs []error
	callErr := errNoLeader
	if leader != metadata.NoLeader {
		errs, callErr = t.mark.Call(ctx, leader, req)
	}
	for i, target := range req.Targets {
		err := callErr
		if err == nil {
			err = errs[i]
		}
		if err != nil {
			failed = append(failed, unmarked{target.Partition, err})
		}
	}
	return failed
}
