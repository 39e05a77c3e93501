package group

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// world plays the runtime and the clients for one shard, and tells what happens as lines of text.
type world struct {
	config        Config
	maxBatchBytes int
	shard         *Shard
	budget        *machine.Budget
	now           time.Time
	image         *metadata.Image
	coder         *record.Coder
	log           []entry
	producer      int64 // Whose transaction the current step writes, or zero.
	clients       map[string]*client
	serial        uint32 // The last number used for a call or an id.
	nonces        uint32
	waiting       map[machine.Call]waiter
	lines         []string
	hideRecords   bool
	showsEffects  bool
}

// entry is a record in the log, or the marker that ends a transaction.
type entry struct {
	record.Record
	producer       int64 // Zero outside a transaction.
	marker, commit bool
}

// client remembers what a real client would.
type client struct {
	memberID   string
	instanceID *string
	generation int32
}

type waiter struct {
	client *client
	label  string
	then   func(machine.Reply) // Unless nil.
}

var defaults = config.Default()

func newWorld() *world {
	w := &world{
		config: Config{
			MinSessionTimeout: 6 * time.Second, MaxSessionTimeout: 1000 * time.Hour, MaxSize: 100,
			OffsetsRetention: time.Hour, RetentionCheckInterval: 10 * time.Minute, MaxOffsetMetadataBytes: 100,
			Consumer:     config.ConsumerGroups{MaxSize: 100, Assignors: []string{"uniform", "range"}, Upgrade: true, Downgrade: true},
			MaxShareSize: 100, DeletionTimeout: 15 * time.Second, Settings: defaults.Group,
		},
		maxBatchBytes: 4096,
		now:           time.UnixMilli(1_700_000_000_000),
		image:         metadata.Empty(),
		coder:         record.NewCoder(),
		clients:       map[string]*client{},
		waiting:       map[machine.Call]waiter{},
	}
	w.shard = NewShard(w.config)
	return w
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (w *world) printf(format string, args ...any) {
	// A member id is shown as its prefix and the number of its nonce.
	line := strings.ReplaceAll(fmt.Sprintf(format, args...), "-00000000-0000-0000-0000-0000000000", "-")
	w.lines = append(w.lines, line)
}

func fullID(short string) string {
	if prefix, number, ok := strings.Cut(short, "-"); ok {
		return prefix + "-00000000-0000-0000-0000-0000000000" + number
	}
	return short
}

func (w *world) nonce() (nonce [16]byte) {
	w.nonces++
	binary.BigEndian.PutUint32(nonce[12:], w.nonces)
	return nonce
}

func (w *world) call(c *client, label string, input any) {
	w.submit(waiter{client: c, label: label}, input)
}

func (w *world) story() string { return strings.Join(w.lines, "\n") }

func (w *world) submit(to waiter, input any) {
	w.serial++
	call := machine.Call(w.serial)
	w.waiting[call] = to
	w.step(call, input)
}

func (w *world) step(call machine.Call, input any) {
	turn := machine.Turn{Memory: machine.Account{Budget: w.budget}}
	turn.Begin(w.now, w.image, w.maxBatchBytes)
	w.shard.Step(&turn, call, input)
	must(0, turn.End(w.append, w.reply))
}

func (w *world) append(b record.Batch) error {
	for r, err := range w.coder.Records(slices.Clone(b)) {
		w.log = append(w.log, entry{Record: must(r, err), producer: w.producer})
		if !w.hideRecords {
			w.printf("record %s", showRecord(r))
		}
	}
	return nil
}

func (w *world) reply(r machine.Reply) {
	if r.To == machine.NoCall {
		w.showEffect(r.Value)
		return
	}
	to, ok := w.waiting[r.To]
	if !ok {
		panic(fmt.Sprintf("a reply to call %d, which is not waiting", r.To))
	}
	delete(w.waiting, r.To)
	w.printf("%s: %s%s%s", to.label, codeName(r.Err), showValue(r.Value), w.showModern(r.Value))
	if to.then != nil {
		to.then(r)
	} else if joined, _ := r.Value.(*Joined); joined != nil {
		to.client.memberID, to.client.generation = joined.MemberID, joined.Generation
	} else if beat, ok := r.Value.(Beat); ok && r.Err == nil {
		to.client.generation = beat.Epoch
	}
}

// advance moves the clock, and says when each timer that had an effect fired.
func (w *world) advance(d time.Duration) {
	start, end := w.now, w.now.Add(d)
	for at := w.shard.Deadline(); !at.IsZero() && !at.After(end); at = w.shard.Deadline() {
		w.now = at
		first := len(w.lines)
		w.step(machine.NoCall, machine.Tick{})
		for i := first; i < len(w.lines); i++ {
			w.lines[i] = fmt.Sprintf("+%v %s", at.Sub(start), w.lines[i])
		}
	}
	w.now = end
}

func replayed(config Config, log []entry) *Shard {
	s := NewShard(config)
	for _, e := range log {
		switch {
		case e.marker:
			s.EndTransaction(e.producer, e.commit)
		case e.producer != 0:
			must(0, s.ReplayPending(e.producer, e.Record))
		default:
			must(0, s.Replay(e.Record))
		}
	}
	return s
}

// reload is a restart, or a move to another node.
func (w *world) reload() {
	w.shard = replayed(w.config, w.log)
	clear(w.waiting)
	w.step(machine.NoCall, machine.Loaded{})
}

func (w *world) applyMetadata(r metadata.Record) {
	image, _, err := w.image.Apply(w.image.Index+1, r)
	w.image = must(image, err)
}

func (w *world) createTopic(name string, partitions int) {
	if w.image.Topic(name) != nil {
		return
	}
	w.serial++
	topic := metadata.Topic{Name: name, Partitions: make([]metadata.Partition, partitions)}
	binary.BigEndian.PutUint32(topic.ID[:], w.serial)
	w.applyMetadata(&metadata.TopicRecord{Topic: topic})
}

func (w *world) growTopic(name string) {
	if topic := w.image.Topic(name); topic != nil {
		w.applyMetadata(&metadata.PartitionsRecord{TopicID: topic.ID, Changes: []metadata.PartitionChange{{Number: int32(len(topic.Partitions))}}})
	}
}

func (w *world) deleteTopic(name string) {
	if topic := w.image.Topic(name); topic != nil {
		w.applyMetadata(&metadata.RemoveTopicRecord{ID: topic.ID})
	}
}

func codeName(err error) string {
	if err == nil {
		return "NONE"
	}
	if kind, ok := errors.AsType[*kerr.Error](err); ok {
		return kind.Message
	}
	return err.Error()
}

func showValue(value any) string {
	var b strings.Builder
	switch v := value.(type) {
	case *Joined:
		showJoined(&b, v)
	case *Synced:
		if v == nil {
			break
		}
		if named, err := assign.DecodeAssignment(v.Assignment); err == nil && len(v.Assignment) > 0 {
			b.WriteString(" " + strings.TrimPrefix(fmt.Sprint(named), "map"))
		} else {
			fmt.Fprintf(&b, " assignment=%q", v.Assignment)
		}
	case Errors:
		for _, err := range v {
			fmt.Fprintf(&b, " [%s]", codeName(err))
		}
	case []Fetched:
		for _, f := range v {
			fmt.Fprintf(&b, " %s/%d=%v", f.Topic, f.Partition, f.Position)
			if f.Err != nil {
				b.WriteString(codeName(f.Err))
			}
		}
	case []Summary:
		var summaries []string
		for _, s := range v {
			summaries = append(summaries, fmt.Sprintf("{%s %s %s %s}", s.Group, s.Type, s.State, s.ProtocolType))
		}
		fmt.Fprintf(&b, " %v", summaries)
	case Description:
		fmt.Fprintf(&b, " %s type=%s protocol=%s", v.State, v.ProtocolType, v.Protocol)
		for _, m := range v.Members {
			fmt.Fprintf(&b, " %s=%q", m.MemberID, m.Assignment)
		}
	}
	return b.String()
}

func showJoined(b *strings.Builder, v *Joined) {
	if v == nil {
		return
	}
	fmt.Fprintf(b, " id=%s", v.MemberID)
	if v.Generation > 0 {
		fmt.Fprintf(b, " generation=%d protocol=%s leader=%s", v.Generation, v.Protocol, v.LeaderID)
	}
	for _, m := range v.Members {
		fmt.Fprintf(b, " [%s]", m.MemberID)
	}
	if v.SkipAssignment {
		b.WriteString(" skip-assignment")
	}
}

// showRecord reads a record as a lag monitor would.
func showRecord(r record.Record) string {
	if _, kind, ok := modernRecordKind(int16(r.Key[1])); ok {
		return showModernRecord(r, kind)
	}
	if r.Key[1] == groupKeyVersion {
		var key kmsg.GroupMetadataKey
		var v kmsg.GroupMetadataValue
		must(0, key.ReadFrom(r.Key))
		if r.Value == nil {
			return key.Group + " deleted"
		}
		must(0, v.ReadFrom(r.Value))
		text := fmt.Sprintf("%s generation=%d leader=%s", key.Group, v.Generation, cmp.Or(orEmpty(v.Leader), "none"))
		for _, m := range v.Members {
			text += fmt.Sprintf(" %s=%q", m.MemberID, m.Assignment)
		}
		return text
	}
	var key kmsg.OffsetCommitKey
	var v kmsg.OffsetCommitValue
	must(0, key.ReadFrom(r.Key))
	if r.Value == nil {
		return fmt.Sprintf("%s %s/%d deleted", key.Group, key.Topic, key.Partition)
	}
	must(0, v.ReadFrom(r.Value))
	return fmt.Sprintf("%s %s/%d=%d", key.Group, key.Topic, key.Partition, v.Offset)
}
