package txn

import (
	"errors"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	id      = "payments"
	timeout = time.Minute
)

var (
	testConfig = Config{MaxTimeout: 15 * time.Minute, IDExpiration: 24 * time.Hour}
	ordersID   = [16]byte{1}
	errPending = errors.New("not answered yet")
)

type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world plays the runtime's part.
type world struct {
	t             tester
	shard         *Shard
	now           time.Time
	image         *metadata.Image
	maxBatchBytes int
	budget        *machine.Budget

	log      []record.Record
	markers  []*Markers // Emitted, and not yet written.
	replies  []machine.Reply
	unusedID int64
}

func newWorld(t tester) *world {
	topic := metadata.Topic{Name: "orders", ID: ordersID, Partitions: make([]metadata.Partition, 100)}
	image, _, err := metadata.Empty().Apply(1, &metadata.TopicRecord{Topic: topic})
	if err != nil {
		t.Fatalf("%v", err)
	}
	return &world{t: t, shard: NewShard(testConfig), now: time.UnixMilli(1e12), image: image, maxBatchBytes: 1 << 20}
}

func (w *world) step(call machine.Call, input any) {
	turn := machine.Turn{Memory: machine.Account{Budget: w.budget}}
	turn.Begin(w.now, w.image, w.maxBatchBytes)
	w.shard.Step(&turn, call, input)
	if err := turn.End(w.append, w.receive); err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) append(b record.Batch) error {
	if len(b) > w.maxBatchBytes {
		return errors.New("a batch is over the limit")
	}
	for r, err := range record.NewCoder().Records(slices.Clone(b)) {
		if err != nil {
			return err
		}
		w.log = append(w.log, r)
	}
	return nil
}

func (w *world) receive(r machine.Reply) {
	switch markers, ok := r.Value.(*Markers); {
	case ok:
		w.markers = append(w.markers, markers)
	case r.To == machine.NoCall:
	case !errors.Is(w.replies[r.To-1].Err, errPending):
		w.t.Fatalf("call %d was answered twice", r.To)
	default:
		w.replies[r.To-1] = r
	}
}

// send returns the place of the reply.
func (w *world) send(input any) int {
	w.replies = append(w.replies, machine.Reply{Err: errPending})
	w.step(machine.Call(len(w.replies)), input)
	return len(w.replies) - 1
}

// ask writes any markers that the request calls for, or waits for.
func (w *world) ask(input any) machine.Reply {
	place := w.send(input)
	w.writeMarkers()
	return w.replies[place]
}

func (w *world) writeMarkers() {
	for len(w.markers) > 0 {
		written := w.markers[0]
		w.markers = w.markers[1:]
		w.step(machine.NoCall, Written{written})
	}
}

func (w *world) advance(d time.Duration) {
	w.now = w.now.Add(d)
	w.step(machine.NoCall, machine.Tick{})
}

func (w *world) replayed(log []record.Record) *Shard {
	s := NewShard(testConfig)
	for _, r := range log {
		if err := s.Replay(r); err != nil {
			w.t.Fatalf("%v", err)
		}
	}
	return s
}

// reload is a restart, or a move to another node.
func (w *world) reload() {
	w.shard, w.markers = w.replayed(w.log), nil
	w.step(machine.NoCall, machine.Loaded{})
}

func (w *world) newID() *int64 {
	w.unusedID++
	return new(w.unusedID)
}

func (w *world) initRequest(p Producer) *Init {
	return &Init{ID: id, Timeout: timeout, Producer: p, UnusedID: w.newID()}
}

func (w *world) endRequest(p Producer, commit, newEpoch bool) *End {
	return &End{ID: id, Producer: p, Commit: commit, NewEpoch: newEpoch, UnusedID: w.newID()}
}

func addRequest(p Producer, partitions ...int32) *Add {
	in := &Add{ID: id, Producer: p}
	for _, n := range partitions {
		in.Partitions = append(in.Partitions, Candidate{Partition{"orders", n}, ordersID})
	}
	return in
}

func (w *world) want(r machine.Reply, want error) {
	w.t.Helper()
	if !errors.Is(r.Err, want) {
		w.t.Fatalf("got %v, want %v", r.Err, want)
	}
}

func (w *world) producerFrom(r machine.Reply) Producer {
	w.t.Helper()
	w.want(r, nil)
	return r.Value.(Producer)
}

func (w *world) start() Producer { return w.producerFrom(w.ask(w.initRequest(NoProducer))) }

// startAt gives the transactional id to a producer that has used up many epochs.
func (w *world) startAt(epoch int16) Producer {
	w.start()
	w.shard.transactions[id].producer.Epoch = epoch - 1
	return w.start()
}

// begin starts a producer, and a transaction in the first partition.
func (w *world) begin() Producer {
	p := w.start()
	w.want(w.ask(addRequest(p, 0)), nil)
	return p
}

func (w *world) state() State { return w.shard.transactions[id].state }
