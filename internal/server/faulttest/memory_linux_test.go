//go:build !race

package faulttest

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/rig"
)

var budgetMiB = flag.Int("budget", 16, "the real broker's budgets for requests and for replies, in MiB")

const widePartitions = 5000

// newSiege has small budgets, and a wide topic.
func newSiege(t *testing.T) *siege {
	budget := strconv.Itoa(*budgetMiB << 20)
	return startSiege(t, widePartitions, rig.Options{Settings: map[string]string{
		"queued.max.request.bytes": budget, "socket.request.max.bytes": budget, "queued.max.response.bytes": budget,
		"socket.send.buffer.bytes": "16384",                                    // So that unread replies stay with the broker, and not with the kernel.
		"max.connections":          "12000", "max.connections.per.ip": "12000", // The defaults follow the limit on files.
	}})
}

// budgetLimitMiB allows for buffers that are larger than their content, and for garbage that awaits collection.
func budgetLimitMiB() int { return 200 + 5**budgetMiB }

func TestTenThousandConnectionsTakeLittleMemory(t *testing.T) {
	const connections = 10_000
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil || limit.Cur < 3*connections/2 {
		t.Skipf("a process may open only %d files", limit.Cur)
	}
	s := newSiege(t)
	// Each is served once, and then stalls inside a request that it claims to be huge.
	stalled := append(binary.BigEndian.AppendUint32(nil, 10<<20), frameOf(produceTo(targetTopic, nil))[4:]...)
	s.flood(connections, 0, append(frameOf(new(kmsg.ApiVersionsRequest)), stalled...))
	s.check(300)
}

func TestClientsThatNeverReadTakeBoundedMemory(t *testing.T) {
	s := newSiege(t)
	// Each reply has 130 kB.
	s.flood(max(1000, 16**budgetMiB), 0, bytes.Repeat(frameOf(new(kmsg.MetadataRequest)), 100))
	s.check(budgetLimitMiB())
}

func TestWaitingRequestsTakeBoundedMemory(t *testing.T) {
	s := newSiege(t)
	req := &kmsg.FetchRequest{Version: 4, MaxWaitMillis: 1<<31 - 1, MinBytes: 1, MaxBytes: 1, Topics: []kmsg.FetchRequestTopic{{Topic: targetTopic}}}
	for n := range int32(widePartitions) {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: n})
	}
	// Each keeps 2 MB while it waits, so only so many can.
	s.flood(300+*budgetMiB, *budgetMiB, frameOf(req))
	s.check(budgetLimitMiB())
}

func TestRequestsCraftedToExpandTakeBoundedMemory(t *testing.T) {
	s := newSiege(t)
	var tags kmsg.Tags
	tags.Set(99, nil)
	s.flood(12, 0, frameOf(&kmsg.MetadataRequest{
		Version: 9, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new(""), UnknownTags: tags}}, 250_000),
	}))
	s.flood(12, 0, frameOf(&kmsg.JoinGroupRequest{
		Version: 6, Protocols: slices.Repeat([]kmsg.JoinGroupRequestProtocol{{UnknownTags: tags}}, 800_000),
	}))
	s.check(200 + budgetLimitMiB())
}

func TestRequestsWithLongListsTakeBoundedMemory(t *testing.T) {
	s := newSiege(t)
	s.flood(1, 0, frameOf(new(kmsg.FindCoordinatorRequest)))
	partitions := make([]int32, 250_000)
	for n := range partitions {
		partitions[n] = int32(n)
	}
	s.flood(12, 0, frameOf(&kmsg.OffsetFetchRequest{
		Version: 5, Group: targetGroup, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: targetTopic, Partitions: partitions}},
	}))
	wide := make([]kmsg.FetchRequestTopic, 99_000) // Nearly as many entries, and as many bytes, as a Fetch may have.
	for n := range wide {
		wide[n] = kmsg.FetchRequestTopic{Topic: fmt.Sprintf("%0120d", n), Partitions: make([]kmsg.FetchRequestTopicPartition, 1)}
	}
	s.flood(4, 0, frameOf(&kmsg.FetchRequest{Version: 12, SessionEpoch: -1, Topics: wide}))
	s.check(200 + budgetLimitMiB())
}

func TestBatchThatExpandsWithoutBoundIsRefused(t *testing.T) {
	s := newSiege(t)
	req := produceTo(targetTopic, bomb(t))
	s.flood(16, 0, frameOf(req))
	resp, err := exchange[*kmsg.ProduceResponse](s.dial(), req)
	if err != nil {
		t.Fatal(err)
	}
	if err := refusalOf(resp); err == nil || kerr.IsRetriable(err) {
		t.Errorf("got %v, want a final refusal", err)
	}
	s.check(budgetLimitMiB())
}

// bomb returns a small batch with a right checksum, whose one record has a value of a gigabyte.
func bomb(t *testing.T) []byte {
	const valueBytes, chunkBytes = 1 << 30, 1 << 20
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer encoder.Close()
	head := binary.AppendVarint([]byte{0, 0, 0, 1}, valueBytes) // Attributes, two deltas and a null key come first.
	head = append(binary.AppendVarint(nil, int64(len(head))+valueBytes+1), head...)
	b := encoder.EncodeAll(head, batchOf(nil)[:record.HeaderSize])
	b = append(b, bytes.Repeat(encoder.EncodeAll(make([]byte, chunkBytes), nil), valueBytes/chunkBytes)...)
	b = encoder.EncodeAll([]byte{0}, b) // No headers.

	const lengthAt, checksumAt, attributesAt = 8, 17, 21
	binary.BigEndian.PutUint32(b[lengthAt:], uint32(len(b)-lengthAt-4))
	binary.BigEndian.PutUint16(b[attributesAt:], uint16(record.Zstd))
	binary.BigEndian.PutUint32(b[checksumAt:], crc32.Checksum(b[attributesAt:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}
