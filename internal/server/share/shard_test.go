package share

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

var (
	orders   = PartitionID{Topic: [16]byte{1}}
	payments = PartitionID{Topic: [16]byte{2}}
)

// world is a shard whose log is compacted and replayed after every step.
type world struct {
	*testing.T
	shard  *Shard
	image  *metadata.Image
	log    map[string][]byte
	budget *machine.Budget
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, shard: NewShard(), image: metadata.Empty(), log: map[string][]byte{}}
	for name, id := range map[string]PartitionID{"orders": orders, "payments": payments} {
		w.change(&metadata.TopicRecord{Topic: metadata.Topic{
			Name: name, ID: id.Topic, Partitions: []metadata.Partition{{Replicas: []int32{1}, ISR: []int32{1}, Leader: 1, LeaderEpoch: 3}},
		}})
	}
	return w
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) change(r metadata.Record) {
	image, _, err := w.image.Apply(w.image.Index+1, r)
	w.check(err)
	w.image = image
}

func (w *world) step(input any) (reply any) {
	turn := machine.Turn{Memory: machine.Account{Budget: w.budget}}
	turn.Begin(t0, w.image, 1<<20)
	w.shard.Step(&turn, 1, input)
	w.check(turn.End(w.append, func(r machine.Reply) { reply = cmp.Or[any](r.Err, r.Value) }))
	replayed := NewShard()
	for _, key := range slices.Sorted(maps.Keys(w.log)) {
		w.check(replayed.Replay(record.Record{Key: []byte(key), Value: w.log[key]}))
	}
	equal(w.T, "the replayed states", []any{replayed.groups, replayed.topics, replayed.states}, []any{w.shard.groups, w.shard.topics, w.shard.states})
	equal(w.T, "the replayed bytes", replayed.Bytes(), w.shard.Bytes())
	return reply
}

// watched makes a change whose mark is the zero one.
func (w *world) watched(change any) {
	w.step(&Watch{Group: "g"})
	w.step(change)
}

func (w *world) append(b record.Batch) error {
	for r, err := range record.NewCoder().Records(b) {
		w.check(err)
		w.log[string(r.Key)] = slices.Clone(r.Value)
	}
	return nil
}

func (w *world) load(id PartitionID, fence Fence, start int64) Loaded {
	return w.step(&Sync{Group: "g", Loads: []Load{{id, fence, start}}, Begin: true}).(Synced).Loads[0]
}

func (w *world) save(fence Fence, changes uint64, state State) error {
	return w.step(&Sync{Group: "g", Saves: []Save{{orders, fence, changes, state}}}).(Synced).Saves[0]
}

func (w *world) wantProgress(want ...Progress) {
	w.Helper()
	equal(w.T, "progress", w.step(&Describe{"g"}).([]Progress), append([]Progress{}, want...))
}

func TestOnlyTheLastToLoadAStateCanSaveIt(t *testing.T) {
	w, first, again, successor := newWorld(t), Fence{3, 7}, Fence{3, 8}, Fence{4, 1}
	state := State{5, []Run{{5, 6, Exhausted, 5}, {6, 9, Done, 0}}}
	equal(t, "no start", w.load(orders, first, NoOffset), Loaded{Err: kerr.OffsetNotAvailable})
	equal(t, "no such partition", w.load(PartitionID{orders.Topic, 1}, first, 0), Loaded{Err: kerr.UnknownTopicOrPartition})
	equal(t, "a leader that the image has deposed", w.load(orders, Fence{2, 9}, 0), Loaded{Err: kerr.FencedLeaderEpoch})
	equal(t, "new", w.load(orders, first, 4), Loaded{State: State{Start: 4}})
	equal(t, "save", w.save(first, 2, state), nil)
	equal(t, "a late save", w.save(first, 1, State{Start: 4}), nil)
	equal(t, "a confirmation", w.save(first, 0, State{}), nil)
	w.wantProgress(Progress{orders, 5, 3})

	equal(t, "again", w.load(orders, again, 99), Loaded{State: state})
	equal(t, "a late load", w.load(orders, first, 0), Loaded{Err: kerr.FencedStateEpoch})
	equal[error](t, "a save from before", w.save(first, 3, State{}), kerr.FencedStateEpoch)
	equal(t, "successor", w.load(orders, successor, NoOffset), Loaded{State: state})
	equal[error](t, "a deposed save", w.save(again, 0, State{}), kerr.FencedLeaderEpoch)
	equal(t, "a deposed load", w.load(orders, Fence{3, 9}, 0), Loaded{Err: kerr.FencedLeaderEpoch})
}

func TestExhaustedBudgetRefusesOnlyNewStatesAndManyRuns(t *testing.T) {
	w, fence, successor := newWorld(t), Fence{3, 1}, Fence{4, 1}
	withRuns := func(count int64) (state State) {
		for n := range count {
			state.Runs = append(state.Runs, Run{n, n + 1, Exhausted, 5})
		}
		return state
	}
	w.load(orders, fence, 0)
	w.budget = machine.NewBudget(1)
	equal(t, "a few runs", w.save(fence, 1, withRuns(32)), nil)
	for _, err := range []error{w.save(fence, 2, withRuns(33)), w.load(payments, fence, 0).Err} {
		if !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("growth got %v", err)
		}
	}
	equal(t, "a successor", w.load(orders, successor, NoOffset), Loaded{State: withRuns(32)})
}

func TestAlterAndDeleteFenceTheLeader(t *testing.T) {
	for name, c := range map[string]struct {
		input any
		want  []Progress
	}{
		"alter":          {&Alter{Group: "g", Starts: []Start{{orders, 2}}}, []Progress{{orders, 2, 0}, {payments, 9, 0}}},
		"alter to reset": {&Alter{Group: "g", Starts: []Start{{orders, NoOffset}}}, []Progress{{payments, 9, 0}}},
		"delete a topic": {&Delete{Group: "g", Topics: [][16]byte{orders.Topic}}, []Progress{{payments, 9, 0}}},
		"delete all":     {&Delete{Group: "g", All: true}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w, fence := newWorld(t), Fence{3, 1}
			w.load(orders, fence, 5)
			w.load(payments, fence, 9)
			w.watched(c.input)
			equal[error](t, "save", w.save(fence, 1, State{Start: 6}), kerr.FencedStateEpoch)
			w.wantProgress(c.want...)
		})
	}
}

func TestAlterAndDeleteAreRefusedOnceTheirMarkHasEnded(t *testing.T) {
	fence, mark := Fence{3, 1}, Mark{1}
	for name, end := range map[string]func(*world){
		"a load":         func(w *world) { w.load(payments, fence, 0) },
		"a save":         func(w *world) { w.check(w.save(fence, 1, State{Start: 6})) },
		"a confirmation": func(w *world) { w.check(w.save(fence, 0, State{})) },
		"an alter":       func(w *world) { w.step(&Alter{"g", []Start{{orders, 7}}, mark}) },
		"a delete":       func(w *world) { w.step(&Delete{Group: "g", Topics: [][16]byte{payments.Topic}, Mark: mark}) },
		"many watches": func(w *world) {
			for i := range maxWatches {
				w.step(&Watch{Group: strconv.Itoa(i)})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.load(orders, fence, 5)
			w.step(&Watch{"g", mark})
			equal[error](t, "a fenced save", w.save(Fence{3, 0}, 1, State{}), kerr.FencedStateEpoch)
			equal[any](t, "the mark after that", w.step(&Watch{"g", Mark{2}}), mark)
			end(w)
			progress := w.step(&Describe{"g"}).([]Progress)
			equal[any](t, "alter", w.step(&Alter{"g", []Start{{orders, 0}}, mark}), kerr.FencedStateEpoch)
			w.step(&Watch{"g", Mark{3}})
			equal[any](t, "delete", w.step(&Delete{Group: "g", All: true, Mark: mark}), kerr.FencedStateEpoch)
			w.wantProgress(progress...)
		})
	}
}

func TestOnlyAddedPartitionsStartAtZero(t *testing.T) {
	w, fence := newWorld(t), Fence{3, 1}
	grow := func(size int) {
		topic := *w.image.Topic("orders")
		topic.Partitions = slices.Repeat(topic.Partitions[:1], size)
		w.change(&metadata.RemoveTopicRecord{ID: topic.ID})
		w.change(&metadata.TopicRecord{Topic: topic})
	}
	start := func(partition int32) int64 {
		fence.StateEpoch++
		loaded := w.step(&Sync{Group: "g", Loads: []Load{{PartitionID{orders.Topic, partition}, fence, 7}}}).(Synced).Loads[0]
		w.check(loaded.Err)
		return loaded.State.Start
	}
	grow(2)
	w.load(orders, fence, 5)
	grow(4)
	equal(t, "one from before, and two added", []int64{start(1), start(2), start(3)}, []int64{7, 0, 0})

	w.watched(&Alter{Group: "g", Starts: []Start{{PartitionID{orders.Topic, 3}, NoOffset}}})
	equal(t, "one that was reset", start(3), 7)

	w.watched(&Delete{Group: "g", All: true})
	refused := w.step(&Sync{Group: "g", Loads: []Load{{orders, fence, 7}}}).(Synced).Loads[0]
	equal(t, "after a delete", refused, Loaded{Err: ErrNewTopic})
	w.load(orders, fence, 5)
	equal(t, "once it has begun again", start(2), 7)
}

func TestStatesOfDeletedTopicsGo(t *testing.T) {
	for _, notice := range []any{machine.TopicsDeleted{IDs: [][16]byte{orders.Topic}}, machine.Loaded{}} {
		w := newWorld(t)
		w.watched(&Alter{Group: "g", Starts: []Start{{orders, 1}, {payments, 2}}})
		w.change(&metadata.RemoveTopicRecord{ID: orders.Topic})
		w.step(notice)
		w.wantProgress(Progress{payments, 2, 0})
	}
}

func TestStateOfATopicThatIsNotKnownYetOutlastsAnotherTopic(t *testing.T) {
	w, fresh := newWorld(t), PartitionID{Topic: [16]byte{99}}
	w.watched(&Alter{Group: "g", Starts: []Start{{fresh, 7}}})
	w.change(&metadata.RemoveTopicRecord{ID: orders.Topic})
	w.step(machine.TopicsDeleted{IDs: [][16]byte{orders.Topic}})
	w.wantProgress(Progress{fresh, 7, 0})
}

func TestFullShardTakesNoNewState(t *testing.T) {
	s := NewShard()
	s.applyState("g", orders, stored{})
	s.states = maxStates
	equal(t, "one that it has", s.checkRoom("g", orders), nil)
	equal(t, "another", s.checkRoom("g", payments), errTooManyStates)
}

func FuzzReplay(f *testing.F) {
	key := appendKey(nil, "g", orders)
	f.Add(key, appendValue(nil, stored{State{5, []Run{{5, 6, Available, 2}, {6, 9, Done, 0}}}, Fence{1, 2}, 3, 4}))
	f.Add(key, []byte{0, 1})
	f.Add(key[:5], []byte(nil))
	f.Fuzz(func(t *testing.T, key, value []byte) {
		s := NewShard()
		if s.Replay(record.Record{Key: key, Value: value}) != nil {
			return
		}
		for _, states := range s.groups {
			for _, st := range states {
				again, err := readValue(appendValue(nil, st))
				equal(t, "written again", []any{again, err}, []any{st, nil})
				NewPartition(st.State, testRules()).Next()
			}
		}
	})
}
