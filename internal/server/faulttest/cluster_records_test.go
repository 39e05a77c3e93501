package faulttest

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// produced is the reply for a partition.
type produced = kmsg.ProduceResponseTopicPartition

// send begins a Produce on a connection of its own, and returns the wait for the reply.
func (c *trial) send(id int32, req *kmsg.ProduceRequest) func() produced {
	c.t.Helper()
	conn := c.dial(id)
	conn.Send(req)
	return func() produced {
		c.t.Helper()
		defer conn.Close()
		return nodetest.Reply[*kmsg.ProduceResponse](conn, req).Topics[0].Partitions[0]
	}
}

func writeOf(value string) *kmsg.ProduceRequest { return produceTo(orders, batchOf([]byte(value))) }

// sequenced is a write by an idempotent producer.
func sequenced(value string, epoch int16, sequence int32) *kmsg.ProduceRequest {
	batch := batchOf([]byte(value))
	batch.SetProducer(7, epoch, sequence)
	return produceTo(orders, batch)
}

func writeKey(key string, value []byte) *kmsg.ProduceRequest {
	var b record.Builder
	b.Add(time.Now().UnixMilli(), []byte(key), value)
	return produceTo(orders, b.Build())
}

func leaderOnly(req *kmsg.ProduceRequest) *kmsg.ProduceRequest {
	req.Acks = 1
	return req
}

// put has the leader acknowledge a batch, and returns its offset. It retries only what was surely not stored.
func (c *trial) put(req *kmsg.ProduceRequest) (offset int64) {
	c.t.Helper()
	c.Await("a write", func() error {
		reply := c.send(c.leader(), req)()
		err := kerr.ErrorForCode(reply.ErrorCode)
		c.require(err == nil || errors.Is(err, kerr.NotEnoughReplicas), "a write failed with %v", err)
		offset = reply.BaseOffset
		return err
	})
	return offset
}

// write stores each value in a batch of its own, with acks=all.
func (c *trial) write(values ...string) {
	c.t.Helper()
	for _, value := range values {
		c.noteAck(c.put(writeOf(value)), value)
	}
}

// numbered returns values of equal length, of which none is part of another.
func numbered(prefix string, count int) (values []string) {
	for n := range count {
		values = append(values, fmt.Sprintf("%s-%04d", prefix, n))
	}
	return values
}

func (c *trial) noteAck(offset int64, value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier, taken := c.acked[offset]; taken {
		c.t.Errorf("both %q and %q were acknowledged at offset %d", earlier, value, offset)
	}
	c.acked[offset] = value
}

func (c *trial) promised() map[int64]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.acked)
}

// read returns all that a node gives a consumer, by offset.
func (c *trial) read(id int32) (map[int64]string, error) {
	conn, coder, values := c.dial(id), record.NewCoder(), map[int64]string{}
	defer conn.Close()
	req := &kmsg.FetchRequest{Version: 11, ReplicaID: -1, MaxBytes: 64 << 20, SessionEpoch: -1, Topics: []kmsg.FetchRequestTopic{
		{Topic: orders, Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1, PartitionMaxBytes: 64 << 20}}},
	}}
	for next := &req.Topics[0].Partitions[0].FetchOffset; ; {
		reply := nodetest.Ask[*kmsg.FetchResponse](conn, req).Topics[0].Partitions[0]
		if reply.ErrorCode != 0 || len(reply.RecordBatches) == 0 {
			return values, kerr.ErrorForCode(reply.ErrorCode)
		}
		for rest := reply.RecordBatches; len(rest) > 0; {
			batch, after, err := record.Split(rest)
			c.must(err)
			if err := batch.CheckCRC(); err != nil {
				return values, err
			}
			for rec, err := range coder.Records(batch) {
				c.must(err)
				values[rec.Offset] = string(rec.Value)
			}
			rest, *next = after, batch.LastOffset()+1
		}
	}
}

// checkLog requires the leader to serve exactly what was acknowledged.
func (c *trial) checkLog() {
	c.t.Helper()
	synctest.Wait() // A new leader's high watermark waits for its followers.
	got, err := c.read(c.leader())
	c.must(err)
	want := c.promised()
	for offset, value := range want {
		c.require(got[offset] == value, "offset %d was acknowledged for %.40q, and holds %.40q", offset, value, got[offset])
	}
	for offset, value := range got {
		c.require(want[offset] == value, "offset %d holds %.40q, which was not acknowledged there", offset, value)
	}
}

// onDisk returns a node's copy of the partition, which is empty if it has none.
func (c *trial) onDisk(id int32) testcluster.Replica {
	c.t.Helper()
	synctest.Wait()
	for _, replica := range c.Stored(id) {
		if replica.Topic == orders && replica.Partition == 0 {
			return replica
		}
	}
	return testcluster.Replica{}
}

func (c *trial) holds(id int32, value string) bool {
	return slices.ContainsFunc(c.onDisk(id).Records, func(r testcluster.Record) bool { return string(r.Value) == value })
}

// checkDurable requires the disks of in-sync nodes that are down to have all that was acknowledged.
func (c *trial) checkDurable(ids ...int32) {
	c.t.Helper()
	for _, id := range ids {
		records := c.onDisk(id).Records
		for offset, value := range c.promised() {
			c.require(offset < int64(len(records)) && string(records[offset].Value) == value, "node %d has lost %q", id, value)
		}
	}
}

// checkCopies waits for health, and requires the log to be what was acknowledged and every copy to be the same.
func (c *trial) checkCopies() {
	c.t.Helper()
	c.WaitHealthy()
	c.checkLog()
	want := c.onDisk(c.leader())
	for _, id := range c.state().Replicas {
		got := c.onDisk(id)
		c.require(!got.Damaged && reflect.DeepEqual(got.Records, want.Records),
			"node %d has %d records (damaged: %t) that are not the leader's %d", id, len(got.Records), got.Damaged, len(want.Records))
	}
}

func (c *trial) commit(offset int64) {
	c.t.Helper()
	c.must(c.Admin().SetOffsets(c.t.Context(), shippers, klamm.Offsets{ordersPartition: offset}))
}

// checkCommit takes -1 for no offset.
func (c *trial) checkCommit(want int64) {
	c.t.Helper()
	offsets, err := c.Admin().CommittedOffsets(c.t.Context(), shippers)
	c.must(err)
	got, found := offsets[ordersPartition]
	c.require(found && got == want || !found && want == -1, "the group has committed %v, want %d", offsets, want)
}

// keepWriting has a producer with the default settings write until it is stopped. No write may fail.
func (c *trial) keepWriting(pace time.Duration) (stop func()) {
	c.t.Helper()
	producer, err := klamm.NewProducer(klamm.ProducerConfig{Brokers: c.Addrs(), Connection: klamm.Connection{Dial: c.Dial}, Logger: c.Logger()})
	c.must(err)
	stopped := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := 0; ; n++ {
			value := fmt.Sprint("load-", n)
			r := klamm.Record{Topic: orders, Partition: klamm.InPartition(0), Value: []byte(value)}
			producer.SendFunc(c.t.Context(), r, func(at klamm.Metadata, err error) {
				if err == nil {
					c.noteAck(at.Offset, value)
				} else if c.t.Context().Err() == nil {
					c.t.Errorf("write %q: %v", value, err)
				}
			})
			select {
			case <-time.After(pace):
			case <-stopped:
				return
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopped)
		writer.Wait()
		_ = producer.Close(c.t.Context()) // Each record has an outcome of its own.
	})
	c.t.Cleanup(stop)
	c.awaitAcks(3)
	return stop
}

// awaitAcks waits until so many more writes have been acknowledged.
func (c *trial) awaitAcks(count int) {
	c.t.Helper()
	want := len(c.promised()) + count
	c.within(time.Minute, "writes to go on", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.acked) >= want
	})
}
