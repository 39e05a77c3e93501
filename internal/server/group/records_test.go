package group

import (
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

func runAll(lines ...string) *world {
	w := newWorld()
	for _, line := range lines {
		w.run(line)
	}
	return w
}

func TestOffsetRecordHasKafkasLayout(t *testing.T) {
	r := runAll("create-topic x", "commit c x/1:7 epoch=3 metadata=m").log[0]
	for got, want := range map[string]string{
		string(r.Key):   "0001 000167 000178 00000001",
		string(r.Value): "0003 0000000000000007 00000003 00016d 0000018bcfe56800",
	} {
		if got := hex.EncodeToString([]byte(got)); got != strings.ReplaceAll(want, " ", "") {
			t.Errorf("wrote %s, want %s", got, want)
		}
	}
}

func TestReplayReadsEveryVersionOfAnOffset(t *testing.T) {
	for version := range int16(maxValueVersion + 1) {
		w := runAll("create-topic x")
		key := kmsg.OffsetCommitKey{Version: min(version, 1), Group: "g", Topic: "x"}
		value := kmsg.OffsetCommitValue{Version: version, Offset: 7, LeaderEpoch: 3, Metadata: "m", TopicID: w.image.Topic("x").ID}
		w.log = []entry{{Record: record.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)}}}
		w.reload()

		want := Position{Offset: 7, LeaderEpoch: 3, Metadata: "m"}
		if version < 3 {
			want.LeaderEpoch = -1
		}
		if got := w.shard.groups["g"].offsets["x"][0].Position; got != want {
			t.Errorf("version %d gave %v, want %v", version, got, want)
		}
	}
}

func TestReplayRefusesWhatItCannotRead(t *testing.T) {
	log := runAll("create-topic x", "commit c x/1:7", "join a", "sync a").log
	offset, generation := log[0], log[1]
	for name, r := range map[string]record.Record{
		"no key":             {Value: offset.Value},
		"unknown key":        {Key: []byte{0, 99}, Value: offset.Value},
		"short offset key":   {Key: offset.Key[:5], Value: offset.Value},
		"short group key":    {Key: generation.Key[:3], Value: generation.Value},
		"short offset":       {Key: offset.Key, Value: offset.Value[:9]},
		"short generation":   {Key: generation.Key, Value: generation.Value[:30]},
		"short member key":   {Key: []byte{0, 5, 0, 1, 'g'}, Value: []byte{0, 0}},
		"short member":       {Key: []byte{0, 5, 0, 1, 'g', 0, 1, 'm'}, Value: []byte{0, 0, 0}},
		"newer epoch value":  {Key: []byte{0, 3, 0, 1, 'g'}, Value: []byte{0, 1, 0, 0, 0, 1, 0}},
		"newer offset value": {Key: offset.Key, Value: (&kmsg.OffsetCommitValue{Version: 5}).AppendTo(nil)},
	} {
		if err := NewShard(Config{}).Replay(r); err == nil {
			t.Errorf("%s: got no error", name)
		}
	}
}

func TestSizeEstimatesCoverWhatIsWritten(t *testing.T) {
	w := runAll("create-topic x", "commit c x/1:7 retention=1h metadata=m*100")
	var b record.Builder
	b.Add(0, w.log[0].Key, w.log[0].Value, slices.Collect(w.log[0].Headers.All())...)
	c := Commit{TopicPartition: TopicPartition{Topic: "x"}, Position: Position{Metadata: strings.Repeat("m", 100)}}
	if got, limit := b.Size()-record.HeaderSize, offsetRecordBytes("g", &c); got > limit {
		t.Errorf("the record takes %d bytes, and the estimate is %d", got, limit)
	}
}

func TestCommitToKnownPartitionsAllocatesNothing(t *testing.T) {
	w := runAll("create-topic x", "join a", "sync a", "commit a x/0:1 x/1:1")
	in := commitRequest(parseCommand("commit a x/0:2 x/1:2"), Identity{MemberID: w.clients["a"].memberID}, 1)
	var turn machine.Turn
	written := int32(0)
	allocs := testing.AllocsPerRun(100, func() {
		turn.Begin(w.now, w.image, w.maxBatchBytes)
		w.shard.Step(&turn, 1, in)
		must(0, turn.End(func(b record.Batch) error { written = b.Count(); return nil }, func(machine.Reply) {}))
	})
	if allocs != 0 || written != 2 {
		t.Errorf("a commit wrote %d records with %v allocations, want 2 with none", written, allocs)
	}
}

func TestPendingMembersAreLimited(t *testing.T) {
	w := runAll(slices.Repeat([]string{"join a id= version=4"}, maxPendingMembers+1)...)
	w.advance(10 * time.Second)
	w.run("join a id= version=4")
	last := w.lines[len(w.lines)-3:]
	for i, want := range []string{"MEMBER_ID_REQUIRED", "COORDINATOR_LOAD_IN_PROGRESS", "MEMBER_ID_REQUIRED"} {
		if !strings.Contains(last[i], want) {
			t.Errorf("got %q, want %s", last[i], want)
		}
	}
}

func TestFullShardStillServesWhatItHas(t *testing.T) {
	w := runAll("create-topic x", "commit c x/0:1")
	w.shard.offsetCount = maxOffsets
	for i := 1; i < maxGroups; i++ {
		w.shard.groups[hex.EncodeToString([]byte{byte(i), byte(i >> 8), byte(i >> 16)})] = nil
	}
	for line, want := range map[string]string{
		"commit c x/0:2":           "commit c: NONE",
		"commit c x/1:2":           "commit c: INVALID_COMMIT_OFFSET_SIZE",
		"commit c x/0:2 group=new": "commit c: POLICY_VIOLATION",
		"join a group=new":         "join a: POLICY_VIOLATION",
	} {
		if w.run(line); w.lines[len(w.lines)-1] != want {
			t.Errorf("%q gave %q, want %q", line, w.lines[len(w.lines)-1], want)
		}
	}
}

// FuzzReplay checks that whatever loads can also be served.
func FuzzReplay(f *testing.F) {
	seeds := runAll("create-topic x", "commit c x/0:7", "commit c x/1:7 retention=1h",
		"join a", "join b instance=B", "join a", "sync a a=p0 b=p1", "leave a", "leave b", "delete",
		"beat m pattern=x instance=M", "beat n", "beat m", "join k", "share s group=h")
	for _, r := range seeds.log {
		f.Add(r.Key, r.Value, []byte(r.Headers))
	}
	f.Fuzz(func(t *testing.T, key, value, headers []byte) {
		r := record.Record{Key: key, Value: value, Headers: headers}
		if NewShard(Config{}).Replay(r) != nil {
			return
		}
		w := runAll("create-topic x")
		w.log = []entry{{Record: r}}
		for _, line := range []string{"reload", "list", "describe", "fetch", "join n instance=B", "sync n", "beat m", "share s group=h", "describe-consumer", "advance 2h"} {
			w.run(line)
		}
		if len(w.waiting) > 0 {
			t.Errorf("calls were never answered: %v", w.waiting)
		}
	})
}

func FuzzSubscriptionAgreesWithKmsg(f *testing.F) {
	for version := range int16(5) {
		f.Add((&kmsg.ConsumerMemberMetadata{Version: version, Topics: []string{"x", "y"}, UserData: []byte("u")}).AppendTo(nil))
	}
	f.Add([]byte{0, 0, 0x7f, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, metadata []byte) {
		var got subscription
		got.add(metadata)
		var want kmsg.ConsumerMemberMetadata
		if want.ReadFrom(metadata) != nil || want.Version < 0 || len(want.Topics) == 0 {
			return
		}
		slices.Sort(want.Topics)
		if topics := slices.Sorted(maps.Keys(got.topics)); got.unknown || !slices.Equal(topics, slices.Compact(want.Topics)) {
			t.Errorf("read %q (unknown: %v), want %q", topics, got.unknown, want.Topics)
		}
	})
}
