package txn

import (
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

func TestNextTransactionWaitsForTheMarkersOfTheLast(t *testing.T) {
	w := newWorld(t)
	next := w.producerFrom(w.replies[w.send(w.endRequest(w.begin(), true, true))])
	add := w.send(addRequest(next, 1))
	w.want(w.replies[add], errPending)
	w.writeMarkers()
	w.want(w.replies[add], nil)
	if got := w.shard.transactions[id].partitions; !reflect.DeepEqual(got, []Partition{{"orders", 1}}) {
		t.Errorf("the second transaction has %v", got)
	}
}

func TestWaitForMarkersIsBounded(t *testing.T) {
	w := newWorld(t)
	p := w.begin()
	w.send(w.endRequest(p, true, false))
	first := w.send(addRequest(p, 1))
	for range maxWaiting - 1 {
		w.send(addRequest(p, 1))
	}
	w.want(w.replies[w.send(addRequest(p, 1))], kerr.ConcurrentTransactions)
	w.want(w.replies[first], errPending)
	w.advance(maxWait)
	w.want(w.replies[first], kerr.ConcurrentTransactions)
	if w.advance(2 * testConfig.IDExpiration); w.state() != PrepareCommit {
		t.Errorf("a commit that cannot be finished became %v", w.state())
	}
}

func TestNewCoordinatorFinishesWhatWasPreparedAndIgnoresTheOldOnesNews(t *testing.T) {
	w := newWorld(t)
	w.send(w.endRequest(w.begin(), true, true))
	before := w.markers[0]
	w.reload()
	if len(w.markers) != 1 || !reflect.DeepEqual(w.markers[0], before) {
		t.Fatalf("it emitted %+v, want %+v", w.markers, before)
	}
	if w.step(machine.NoCall, Written{before}); w.state() != PrepareCommit {
		t.Errorf("markers that it did not ask for made it %v", w.state())
	}
	if w.writeMarkers(); w.state() != CompleteCommit {
		t.Errorf("it is %v", w.state())
	}
}

func TestTimeoutCountsFromTheFirstPartitionThroughAReload(t *testing.T) {
	w := newWorld(t)
	p := w.begin()
	w.advance(timeout - time.Millisecond)
	w.want(w.ask(addRequest(p, 1)), nil)
	w.reload()
	w.advance(time.Millisecond)
	want := &Markers{ID: id, Producer: p.next(), Partitions: []Partition{{"orders", 0}, {"orders", 1}}}
	if len(w.markers) != 1 || !reflect.DeepEqual(w.markers[0], want) {
		t.Fatalf("it emitted %+v, want %+v", w.markers, want)
	}
}

func TestProducerRecoversFromATimeoutButNotFromASuccessor(t *testing.T) {
	w := newWorld(t)
	p := w.begin()
	w.advance(timeout)
	w.reload()
	w.want(w.ask(w.endRequest(p, true, false)), kerr.ProducerFenced)
	p = w.producerFrom(w.ask(w.initRequest(p)))
	w.want(w.ask(addRequest(p, 0)), nil)

	takeover := w.send(w.initRequest(NoProducer))
	w.want(w.replies[w.send(w.initRequest(p))], kerr.ProducerFenced) // Not even while the successor waits.
	w.writeMarkers()
	w.want(w.replies[takeover], nil)
	w.want(w.ask(w.initRequest(p)), kerr.ProducerFenced)
}

func TestFencedProducerCannotAbortItsSuccessorsTransaction(t *testing.T) {
	w := newWorld(t)
	old := w.start()
	w.begin()
	if w.want(w.ask(w.initRequest(old)), kerr.ProducerFenced); w.state() != Ongoing {
		t.Errorf("the transaction is %v", w.state())
	}
}

func TestLastEpochEndsWithANewProducerID(t *testing.T) {
	for name, last := range map[string]func(*world, Producer) any{
		"commit":   func(w *world, p Producer) any { return w.endRequest(p, true, true) },
		"recovery": func(w *world, p Producer) any { return w.initRequest(p) },
		"abort after a timeout": func(w *world, p Producer) any {
			w.advance(timeout)
			return w.endRequest(p, false, true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			p := w.startAt(spentEpoch - 1)
			w.want(w.ask(addRequest(p, 0)), nil)
			request := last(w, p)
			place := w.send(request)
			if got := w.markers[0].Producer; got != (Producer{p.ID, spentEpoch}) {
				t.Errorf("the markers are for %v", got)
			}
			w.writeMarkers()
			next := w.producerFrom(w.replies[place])
			w.reload()
			if again := w.producerFrom(w.ask(request)); next.ID == p.ID || next.Epoch != 0 || again != next {
				t.Errorf("%v became %v, and %v when asked again", p, next, again)
			}
			w.want(w.ask(addRequest(next, 0)), nil)
		})
	}
}

func TestRequestThatNeedsAProducerIDChangesNothing(t *testing.T) {
	w := newWorld(t)
	if w.want(w.ask(&Init{ID: id, Timeout: timeout, Producer: NoProducer}), ErrNeedProducerID); len(w.shard.transactions)+len(w.log) > 0 {
		t.Fatal("the transactional id was kept")
	}
	p := w.startAt(spentEpoch - 1)
	w.want(w.ask(addRequest(p, 0)), nil)
	if w.want(w.ask(&End{ID: id, Producer: p, Commit: true, NewEpoch: true}), ErrNeedProducerID); w.state() != Ongoing {
		t.Errorf("the transaction is %v", w.state())
	}
}

func TestIdleIDExpires(t *testing.T) {
	w := newWorld(t)
	p := w.start()
	w.advance(testConfig.IDExpiration - time.Millisecond)
	w.reload()
	w.want(w.ask(&Describe{ID: id}), nil)
	w.advance(time.Millisecond)
	w.reload()
	w.want(w.ask(&Describe{ID: id}), kerr.TransactionalIDNotFound)
	w.want(w.ask(addRequest(p, 0)), kerr.InvalidProducerIDMapping)
	if !w.shard.Deadline().IsZero() {
		t.Error("a timer is left")
	}
}

func TestPartitionOfAnotherTopicOfTheSameNameIsRefused(t *testing.T) {
	w := newWorld(t)
	add := addRequest(w.start(), 0, 1)
	add.Partitions[1].TopicID = [16]byte{2}
	if w.want(w.ask(add), kerr.UnknownTopicOrPartition); w.state() != Empty {
		t.Errorf("the transaction is %v", w.state())
	}
}

func TestTransactionThatWasAllowedToGrowCanEnd(t *testing.T) {
	w := newWorld(t)
	w.maxBatchBytes = 400
	p, n := w.startAt(spentEpoch-1), int32(0)
	for w.ask(addRequest(p, n)).Err == nil {
		n++
	}
	w.want(w.ask(addRequest(p, n)), kerr.PolicyViolation)
	w.want(w.ask(w.endRequest(p, true, true)), nil)
}

func TestIDsAreBounded(t *testing.T) {
	w := newWorld(t)
	long := w.initRequest(NoProducer)
	long.ID = strings.Repeat("x", maxIDBytes+1)
	w.want(w.ask(long), kerr.InvalidRequest)
	for n := range maxIDs {
		w.shard.transactions[strconv.Itoa(n)] = nil
	}
	w.want(w.ask(w.initRequest(NoProducer)), kerr.PolicyViolation)
}

func TestExpiredIDGivesBackItsMemory(t *testing.T) {
	w := newWorld(t)
	w.want(w.ask(w.initRequest(NoProducer)), nil)
	if live, replayed := w.shard.Bytes(), w.replayed(w.log).Bytes(); live == 0 || live != replayed {
		t.Errorf("an id takes %d bytes, and %d once replayed", live, replayed)
	}
	w.advance(testConfig.IDExpiration)
	if live, replayed := w.shard.Bytes(), w.replayed(w.log).Bytes(); live != 0 || replayed != 0 {
		t.Errorf("an expired id takes %d bytes, and %d once replayed", live, replayed)
	}
}

func TestExhaustedBudgetRefusesOnlyNewIDsAndLongLists(t *testing.T) {
	w := newWorld(t)
	p := w.start()
	w.budget = machine.NewBudget(1)
	w.want(w.ask(&Init{ID: "new", Timeout: timeout, Producer: NoProducer, UnusedID: w.newID()}), kerr.PolicyViolation)
	w.want(w.ask(addRequest(p, 0)), nil)
	all := make([]int32, 100)
	for n := range all {
		all[n] = int32(n)
	}
	w.want(w.ask(addRequest(p, all...)), kerr.CoordinatorNotAvailable)
	if got := w.shard.transactions[id].partitions; len(got) != 1 {
		t.Errorf("a refusal left the transaction with %v", got)
	}
	w.want(w.ask(w.endRequest(p, true, true)), nil)
	w.begin() // A successor takes over.
}

func TestListFilters(t *testing.T) {
	w := newWorld(t)
	p := w.begin()
	w.advance(time.Second)
	for filter, listed := range map[*List]bool{
		{LongerThanMs: 999}:  true,
		{LongerThanMs: 1000}: false,
		{States: map[State]bool{Ongoing: true}, ProducerIDs: map[int64]bool{p.ID: true}}: true,
		{States: map[State]bool{}}:                    false,
		{ProducerIDs: map[int64]bool{p.ID + 1: true}}: false,
	} {
		if got := w.ask(filter).Value.([]Description); (len(got) == 1) != listed {
			t.Errorf("%+v lists %v", filter, got)
		}
	}
}

func FuzzReplay(f *testing.F) {
	w := newWorld(f)
	w.ask(w.endRequest(w.begin(), true, true))
	for _, r := range w.log {
		f.Add(r.Key, r.Value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		w := newWorld(t)
		if w.shard.Replay(record.Record{Key: key, Value: value}) != nil {
			return
		}
		w.maxBatchBytes += 16 * len(value)
		w.step(machine.NoCall, machine.Loaded{})
		w.writeMarkers()
		for _, loaded := range w.shard.transactions {
			if loaded.prepared() || !loaded.timer.Running() {
				t.Fatalf("%+v would stay for ever", loaded.durable)
			}
		}
	})
}
