package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

// auditor is the producer of each round's last records.
const auditor = 0

// racks are those of the three nodes. A consumer in one reads that node's replicas.
var racks = []string{"r1", "r2", "r3"}

type roundEnd struct {
	began time.Time
	ends  client.Offsets
}

type replicaScan = map[client.TopicPartition][]row

// audit ends a round: it writes a last record to each partition, waits for every reader to get those, and reads
// every replica up to them.
func (l *load) audit(ctx context.Context, round int, began time.Time) error {
	last := checker.Record{Producer: auditor, Number: round}
	ends, err := l.writeLast(ctx, last)
	if err != nil {
		return err
	}
	l.aging = append(l.aging, roundEnd{began, ends})
	if err := await(ctx, func() error { return l.checkReaders(ctx, ends) }); err != nil {
		return err
	}
	for i := range racks {
		rack := racks[(round+i)%len(racks)]
		scan, err := l.scan(ctx, rack, last)
		if err != nil {
			return fmt.Errorf("scan rack %s: %w", rack, err)
		}
		l.ledger.note(checker.Fault, "scan rack %s", rack)
		for _, p := range ends.Partitions() {
			l.noteScan(p, l.floor(p, ends[p]), scan)
		}
	}
	return nil
}

// writeLast returns the offsets after the records.
func (l *load) writeLast(ctx context.Context, last checker.Record) (client.Offsets, error) {
	const key = "last"
	ends := client.Offsets{}
	for _, topic := range checkedTopics {
		for n := range int32(partitionCount) {
			p := client.TopicPartition{Topic: topic, Partition: n}
			r := client.Record{Topic: topic, Partition: client.InPartition(n), Value: []byte(key), Headers: nameOf(last)}
			if topic == keyed {
				r.Key = []byte(key)
			}
			l.ledger.add(checker.Event{Kind: checker.Send, Partition: p.String(), Record: last, Key: string(r.Key)})
			stored, err := l.producer.Send(ctx, r).Wait(ctx)
			if err != nil {
				return nil, fmt.Errorf("end the round in %s: %w", p, err)
			}
			l.ledger.add(checker.Event{Kind: checker.Ack, Partition: p.String(), Record: last, Offset: stored.Offset})
			ends[p] = stored.Offset + 1
		}
	}
	return ends, nil
}

func (l *load) checkReaders(ctx context.Context, ends client.Offsets) error {
	for p, end := range ends {
		for _, reader := range []int{loneReader, classicGroup, consumerGroup} {
			if at := l.ledger.position(reader, p.String()); at < end {
				return fmt.Errorf("reader %d stays at %d in %s, which ends at %d", reader, at, p, end)
			}
		}
	}
	shared, err := l.admin.ShareOffsets(ctx, shareGroup)
	for p, end := range ends {
		if at := shared[shareGroup][p]; err == nil && p.Topic == aged && at.Start < end {
			return fmt.Errorf("the share group stays at %d in %s, which ends at %d", at.Start, p, end)
		}
	}
	return err
}

// scan reads the checked topics and the copies, up to the record last. A copy gets its original's offset.
func (l *load) scan(ctx context.Context, rack string, last checker.Record) (replicaScan, error) {
	config := l.consumerConfig("", append([]string{copies}, checkedTopics...)...)
	config.Rack, config.FetchMaxWait = rack, 100*time.Millisecond
	consumer := must(client.NewConsumer(config))
	defer l.closeClient(consumer)
	scan, left := replicaScan{}, len(config.Topics)*partitionCount
	for m, err := range consumer.Records(ctx) {
		r := row{entryOf(m), string(m.Key), m.Tombstone}
		if err == nil && m.Topic == copies {
			r.Offset, err = strconv.ParseInt(string(m.Value), 10, 64)
		}
		if err != nil {
			return nil, fmt.Errorf("%d partitions have not come to their end: %w", left, err)
		}
		if scan[m.TopicPartition()] = append(scan[m.TopicPartition()], r); r.Record == last {
			if left--; left == 0 {
				break
			}
		}
	}
	return scan, nil
}

// floor returns the offset before which retention has by now had the right to delete.
func (l *load) floor(p client.TopicPartition, end int64) int64 {
	isOld := func(i int) bool { return i < len(l.aging) && time.Since(l.aging[i].began) >= retentionTime }
	for isOld(1) {
		l.aging = l.aging[1:]
	}
	switch {
	case p.Topic == sized:
		return max(0, end-retentionBytes/(2*sizedBytes))
	case p.Topic == aged && isOld(0):
		return l.aging[0].ends[p]
	}
	return 0
}

func (l *load) noteScan(p client.TopicPartition, floor int64, scan replicaScan) {
	l.ledger.scan(p.String(), floor, scan[p])
	switch p.Topic {
	case aged:
		var copied []checker.Entry
		for _, r := range scan[client.TopicPartition{Topic: copies, Partition: p.Partition}] {
			if r.Offset >= floor {
				copied = append(copied, r.Entry)
			}
		}
		l.ledger.add(checker.Event{Kind: checker.Copy, Partition: p.String(), Entries: copied})
		l.ledger.add(checker.Event{Kind: checker.Drained, Group: shareGroup, Partition: p.String()})
	case sized:
		if !l.hasFirstRecords(scan[p]) {
			l.tally.add(retained)
		}
	case keyed:
		if !l.hasFirstRecords(scan[p]) {
			l.tally.add(compacted)
		}
	}
}

// hasFirstRecords reports whether a partition has any record of the plain writer's first steps.
func (l *load) hasFirstRecords(rows []row) bool {
	const recordsPerStep = 5
	return slices.ContainsFunc(rows, func(r row) bool {
		return r.Record.Producer == l.plain.id && r.Record.Number <= recordsPerStep*partitionCount && !r.tombstone
	})
}
