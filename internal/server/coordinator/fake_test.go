package coordinator

import (
	"bytes"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// The inputs of a [notebook].
type (
	write string        // Adds a word, and replies with all the words.
	read  struct{}      // Replies with all the words.
	sleep time.Duration // Replies after that long.
)

// notebook is a machine that keeps a string. It notes deleted topics as "-name".
type notebook struct {
	text   string
	timers machine.Timers
	turn   *machine.Turn
}

func (n *notebook) Replay(r record.Record) error {
	n.text += string(r.Value)
	return nil
}

func (n *notebook) Bytes() int { return 0 }

func (n *notebook) Deadline() time.Time { return n.timers.Next() }

func (n *notebook) Step(turn *machine.Turn, call machine.Call, input any) {
	n.turn = turn
	switch in := input.(type) {
	case write:
		turn.Write(nil, []byte(in))
		n.text += string(in)
		turn.Reply(call, n.text, nil)
	case read:
		turn.Reply(call, n.text, nil)
	case sleep:
		n.timers.Start(&machine.Timer{Fire: func() { n.turn.Reply(call, "awake", nil) }}, turn.Now.Add(time.Duration(in)))
	case machine.Tick:
		n.timers.FireDue(turn.Now)
	case machine.TopicsDeleted:
		n.text += "-" + in.Names[0]
	}
}

// fakeLog is a partition whose high watermark moves only when the test says so.
type fakeLog struct {
	mu        sync.Mutex
	batches   []record.Batch
	offsets   replica.Offsets
	epoch     int32
	appendErr error
	readDelay time.Duration
	watchers  map[chan<- struct{}]bool
}

// change runs f on the log, tells the watchers, and lets the shard settle.
func (l *fakeLog) change(f func()) {
	synctest.Wait()
	l.mu.Lock()
	f()
	for ch := range l.watchers {
		select {
		case ch <- struct{}{}:
		default:
		}
	}
	l.mu.Unlock()
	synctest.Wait()
}

func (l *fakeLog) commit() { l.change(func() { l.offsets.HighWatermark = l.offsets.End }) }

func (l *fakeLog) Append(b record.Batch, _ int32) (storage.AppendResult, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.appendErr != nil {
		return storage.AppendResult{}, l.appendErr
	}
	l.batches = append(l.batches, slices.Clone(b))
	l.offsets.End += int64(b.Count())
	return storage.AppendResult{EndOffset: l.offsets.End}, nil
}

func (l *fakeLog) Batches(int64) iter.Seq2[record.Batch, error] {
	l.mu.Lock()
	defer l.mu.Unlock()
	batches, delay := slices.Clone(l.batches), l.readDelay
	return func(yield func(record.Batch, error) bool) {
		time.Sleep(delay)
		for _, b := range batches {
			if !yield(b, nil) {
				return
			}
		}
	}
}

func (l *fakeLog) Offsets() replica.Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.offsets
}

func (l *fakeLog) Watch(ch chan<- struct{}) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchers[ch] = true
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers, ch)
	}
}

func (l *fakeLog) LeaderEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epoch
}

func (l *fakeLog) MaxBatchBytes() int { return 1 << 20 }

const (
	thisNode, otherNode = 1, 2
	commitTimeout       = 5 * time.Second
)

// bench is a runtime of notebooks over a topic with one partition.
type bench struct {
	*runtime
	t      *testing.T
	log    *fakeLog
	logged bytes.Buffer
	cutOff atomic.Bool
}

// onBench runs a test in a bubble, on a runtime that leads nothing yet.
func onBench(t *testing.T, test func(b *bench)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t, log: &fakeLog{watchers: map[chan<- struct{}]bool{}}}
		b.runtime = newRuntime(runtimeOptions{
			topic: "notes", nodeID: thisNode, commitTimeout: commitTimeout,
			newMachine: func() machine.Machine { return new(notebook) },
			onlyReads:  func(input any) bool { return input == read{} },
			inContact:  func() bool { return !b.cutOff.Load() },
			openLog:    func(string, int32) (partitionLog, error) { return b.log, nil },
			coder:      record.NewCoder(), logger: slog.New(slog.NewTextHandler(&b.logged, nil)),
		})
		test(b)
		b.close()
		if len(b.log.watchers) > 0 {
			t.Error("a shard still watches the log after close")
		}
	})
}

// elect starts a new leader epoch.
func (b *bench) elect(leader int32) {
	b.t.Helper()
	b.log.change(func() { b.log.epoch++ })
	b.publish(metadata.Partition{Leader: leader})
}

// setInSync changes the in-sync set of a partition that this node leads, and that needs two.
func (b *bench) setInSync(replicas ...int32) {
	b.t.Helper()
	b.log.change(func() {
		if b.log.appendErr = nil; len(replicas) < 2 {
			b.log.appendErr = kerr.NotEnoughReplicas
		}
	})
	b.publish(metadata.Partition{Leader: thisNode, MinISR: 2, ISR: replicas})
	synctest.Wait()
}

func (b *bench) publish(p metadata.Partition) {
	b.t.Helper()
	p.LeaderEpoch = b.log.LeaderEpoch()
	image, delta, err := metadata.Empty().Apply(1, &metadata.TopicRecord{Topic: metadata.Topic{
		Name: "notes", ID: [16]byte{1}, Partitions: []metadata.Partition{p},
	}})
	if err != nil {
		b.t.Fatal(err)
	}
	b.apply(image, delta)
}

func (b *bench) send(input any) future[string] {
	f := newFuture[string]()
	b.submit("key", input, f.answer)
	return f
}

const unanswered = "(unanswered)"

// expect checks a reply without letting time pass. want is its text, its error, or unanswered.
func (b *bench) expect(f future[string], want any) {
	b.t.Helper()
	synctest.Wait()
	got := unanswered
	select {
	case o := <-f:
		if got = o.value; o.err != nil {
			got = o.err.Error()
		}
	default:
	}
	if got != fmt.Sprint(want) {
		b.t.Errorf("got %q, want %q", got, fmt.Sprint(want))
	}
}
