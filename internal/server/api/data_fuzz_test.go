package api_test

import (
	"encoding/binary"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func FuzzRequestHarmsNoOtherClient(f *testing.F) {
	for _, req := range []kmsg.Request{
		produceTo("orders", idempotentBatch(7, 0), 1, 2),
		inSession(waiting(fetchFrom("orders", 0, 1, 2), time.Second), 0, 0),
		&kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: 1}}},
		}},
		&kmsg.OffsetForLeaderEpochRequest{Version: 3, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "orders", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: 1}}},
		}},
		&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "orders", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: 1, Offset: 1}}},
		}},
		&kmsg.ApiVersionsRequest{Version: 127},
	} {
		f.Add(new(kmsg.RequestFormatter).AppendRequest(nil, req, 0)[4:])
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			m := nodetest.New(t, nil)
			m.Options.Logger = slog.New(slog.NewTextHandler(&log, nil))
			m.MustBoot()
			m.CreateTopic("orders", 3, nil)
			c := m.Dial()
			mustProduce(t, c, produceTo("orders", batchOf("a"), 1), nil, 0)

			_, _ = c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)) // It may be cut off.
			_ = c.SetReadDeadline(time.Now().Add(2 * time.Second))
			_, _ = io.Copy(io.Discard, c)

			nodetest.Ask[*kmsg.MetadataResponse](m.Dial(), kmsg.NewPtrMetadataRequest())
			if err := m.Stop(); err != nil || strings.Contains(log.String(), "goroutine ") {
				t.Errorf("Close returned %v, and the log is:\n%s", err, log.String())
			}
		})
	})
}
