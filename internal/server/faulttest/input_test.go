package faulttest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// target is a node in memory that gets bad requests, and a neighbour that must not notice.
type target struct {
	*nodetest.Machine
	sampler
	t         *testing.T
	neighbour *nodetest.Conn
	written   int64 // By the neighbour.
}

// withTarget fails the test if a handler panics, which the node survives but logs.
func withTarget(t *testing.T, partitions int32, test func(*target)) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		m := nodetest.New(t, map[string]string{"offsets.topic.num.partitions": "1", "connections.max.idle.ms": "-1"})
		m.Options.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
		m.MustBoot()
		m.CreateTopic("neighbour", 1, nil)
		m.CreateTopic(targetTopic, partitions, nil)
		m.Produce(targetTopic, 0, strings.Repeat("x", 100))
		nodetest.Ask[*kmsg.FindCoordinatorResponse](m.Dial(), &kmsg.FindCoordinatorRequest{CoordinatorKey: targetGroup})
		synctest.Wait() // For the coordinator to load.
		g := &target{Machine: m, sampler: newSampler(t, m), t: t, neighbour: m.Dial()}
		test(g)
		g.checkNeighbour()
		if err := m.Stop(); err != nil || log.Len() > 0 {
			t.Errorf("the node stopped with %v, and logged:\n%s", err, log.String())
		}
	})
}

func (g *target) checkNeighbour() {
	g.t.Helper()
	resp := nodetest.Ask[*kmsg.ProduceResponse](g.neighbour, produceTo("neighbour", batchOf(nil)))
	if got := resp.Topics[0].Partitions[0]; got.ErrorCode != 0 || got.BaseOffset != g.written {
		g.t.Fatalf("the neighbour's record %d got %+v", g.written, got)
	}
	g.written++
}

// What send may get in place of a reply's size.
const (
	closed   = -1
	noAnswer = -2
)

// send writes bytes to a new connection, and returns the size of the first reply.
func (g *target) send(data []byte) int {
	conn, err := g.Net.Dial(g.t.Context(), "tcp", nodetest.Addr)
	if err != nil {
		g.t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write(data) // It may be cut off.
	var size [4]byte
	switch _, err := io.ReadFull(conn, size[:]); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return noAnswer
	case err != nil:
		return closed
	}
	return int(binary.BigEndian.Uint32(size[:]))
}

// samples returns those of the oldest and the newest version of each API. Topics are deleted last.
func (g *target) samples() (requests []kmsg.Request) {
	all := g.all()
	for i, req := range all {
		if i == 0 || i == len(all)-1 || all[i-1].Key() != all[i+1].Key() {
			requests = append(requests, req)
		}
	}
	return deletionsLast(requests)
}

func deletionsLast(requests []kmsg.Request) []kmsg.Request {
	rank := func(req kmsg.Request) int {
		return slices.Index([]kmsg.Key{kmsg.OffsetDelete, kmsg.LeaveGroup, kmsg.DeleteGroups, kmsg.DeleteTopics}, kmsg.Key(req.Key()))
	}
	slices.SortStableFunc(requests, func(a, b kmsg.Request) int { return rank(a) - rank(b) })
	return requests
}

func TestTruncatedOrOversizeRequestClosesOnlyItsConnection(t *testing.T) {
	withTarget(t, 3, func(g *target) {
		for _, req := range g.all() {
			frame := frameOf(req)
			for end := 4; end < len(frame); end++ {
				if got := g.send(framed(frame[4:end])); got != closed {
					g.t.Errorf("%s cut to %d of %d bytes got %d", nameOf(req), end, len(frame), got)
				}
			}
			oversize := uint32(16<<20 + 1)
			if req.Key() == kmsg.Produce.Int16() {
				oversize = 100<<20 + 1
			}
			for _, size := range []uint32{oversize, 1<<31 - 1, 1 << 31, 1<<32 - 1} {
				if got := g.send(append(binary.BigEndian.AppendUint32(nil, size), frame[4:]...)); got != closed {
					g.t.Errorf("%s that claims %d bytes got %d", nameOf(req), size, got)
				}
			}
			g.checkNeighbour()
		}
	})
}

func TestRequestWithAnyByteChangedHarmsNoOtherClient(t *testing.T) {
	withTarget(t, 3, func(g *target) {
		const headerBytes = 14 // A changed key or version would only be another sample.
		for _, req := range g.samples() {
			frame := frameOf(req)
			for i := headerBytes; i < len(frame); i++ {
				for _, b := range []byte{0, 1, 0x7f, 0x80, 0xff} {
					changed := bytes.Clone(frame)
					changed[i] = b
					g.send(changed)
				}
			}
			g.checkNeighbour()
		}
	})
}

func FuzzAnyRequest(f *testing.F) {
	m := nodetest.New(f, nil)
	m.Options.Logger = slog.New(slog.DiscardHandler)
	m.MustBoot()
	for _, req := range newSampler(f, m).all() {
		f.Add(frameOf(req)[4:])
	}
	if err := m.Stop(); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		withTarget(t, 3, func(g *target) { g.send(framed(body)) })
	})
}

func TestNamingABigTopicOrGroupAgainAndAgainDoesNotInflateTheReply(t *testing.T) {
	const (
		partitions = 500
		repeats    = 2000
		// A repeat may get an entry with a short message. Anything about the topic or the group is far larger.
		maxBytesPerRepeat = 300
		maxFullAnswers    = 101 // DescribeConfigs answers the first repeats in full.
	)
	withTarget(t, partitions, func(g *target) {
		g.enlargeGroup(partitions)
		for _, req := range deletionsLast(g.all()) {
			for i, list := range listsOf(reflect.ValueOf(req)) {
				once, entry := g.send(frameOf(req)), list.Slice(0, 1)
				for range repeats {
					list.Set(reflect.AppendSlice(list, entry))
				}
				if got := g.send(frameOf(req)); got > maxFullAnswers*max(once, 0)+repeats*maxBytesPerRepeat {
					g.t.Errorf("%s: repeating list %d grew the reply from %d to %d bytes", nameOf(req), i, once, got)
				}
				list.Set(entry)
			}
		}
	})
}

// enlargeGroup gives the target group a long commit in each partition, and a member with a long assignment.
func (g *target) enlargeGroup(partitions int32) {
	var offsets kadm.Offsets
	for n := range partitions {
		offsets.Add(kadm.Offset{Topic: targetTopic, Partition: n, LeaderEpoch: -1, Metadata: strings.Repeat("x", 1000)})
	}
	client := g.Client()
	defer client.Close()
	if err := kadm.NewClient(client).CommitAllOffsets(g.t.Context(), targetGroup, offsets); err != nil {
		g.t.Fatal(err)
	}
	c, long := g.Dial(), make([]byte, 20_000)
	joined := nodetest.Ask[*kmsg.JoinGroupResponse](c, &kmsg.JoinGroupRequest{
		Group: targetGroup, SessionTimeoutMillis: 1_800_000, ProtocolType: "other",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "only", Metadata: long}},
	})
	synced := nodetest.Ask[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Group: targetGroup, Generation: joined.Generation, MemberID: joined.MemberID,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: long}},
	})
	if synced.ErrorCode != 0 {
		g.t.Fatalf("SyncGroup got error %d", synced.ErrorCode)
	}
}
