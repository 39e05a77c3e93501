package main

import (
	"context"

	"github.com/klamm-io/klamm/internal/record"
)

var (
	small = shape{connections: 48, partitions: 16, requestBatches: 1, batchRecords: 1, recordBytes: 120}
	wide  = shape{connections: 4, partitions: 1000, requestBatches: 100, batchRecords: 4, recordBytes: 200}
	bulk  = shape{connections: 4, partitions: 12, requestBatches: 6, batchRecords: 120, recordBytes: 110}
	large = shape{connections: 2, partitions: 6, requestBatches: 1, batchRecords: 400, recordBytes: 1200}
)

func bulkIn(codec record.Codec) shape {
	s := bulk
	s.batchRecords, s.codec = 360, codec
	return s
}

// The rows of the report, with the targets for the Defaults, Cached and Synced comparisons.
var (
	smallRate   = metric{"Small", records, targets{times(2), times(2.5), times(20)}}
	wideRate    = metric{"Wide", records, targets{times(2), times(2.5), times(50)}}
	bulkRate    = metric{"Bulk", bandwidth, targets{diskBound, times(2), times(10)}}
	largeRate   = metric{"Large", bandwidth, targets{diskBound, times(2), times(1.5)}}
	lz4Rate     = metric{"Bulk in lz4", records, targets{times(1), times(2), times(8)}}
	zstdRate    = metric{"Bulk in zstd", records, targets{times(1), times(1.5), times(6)}}
	catchUpRate = metric{"Catch-up read", bandwidth, targets{times(1.1)}}
	followRate  = metric{"40 consumers follow one partition", fetches, targets{times(1.5), times(2), times(2.5)}}
	latencyP50  = metric{"Send to arrival, p50", elapsed, targets{cachedPlus(diskSyncP50), times(2), times(2)}}
	latencyP99  = metric{"Send to arrival, p99", elapsed, targets{cachedPlus(diskSyncP99), times(2), times(2)}}
	commitRate  = metric{"Offset commits from 16 groups", commitsMade, targets{times(1.5), nil, times(8)}}

	transactionRate      = metric{"Transactions, version 2", commitsMade, targets{times(3), nil, times(10)}}
	olderTransactionRate = metric{"Transactions, older protocol", commitsMade, targets{times(3), nil, times(10)}}
	bulkShareRate        = metric{"Share group, 500 records a fetch", records, targets{times(2)}}
	singleShareRate      = metric{"Share group, one record a fetch", records, targets{times(2)}}
	settleTime           = metric{"100 members settle on 1,000 partitions", elapsed, targets{times(2)}}

	launchTime         = metric{"Launch to first acknowledged record", elapsed, targets{times(30)}}
	recoveryTime       = metric{"Restart after `kill -9` with 2 GB", elapsed, targets{times(30)}}
	bigRecoveryTime    = metric{recoveryTime.name, elapsed, targets{times(1)}} // Against klamm itself.
	newGroupTime       = metric{"A new group's first record", elapsed, targets{times(50)}}
	manyPartitionsTime = metric{"Create 4,000 partitions and write to each", elapsed, targets{times(10)}}
	idleMemory         = metric{"Resident memory, idle", memory, targets{times(12)}}
	smallMemory        = metric{"Resident memory under Small", memory, targets{times(8)}}
	bulkMemory         = metric{"Resident memory under Bulk", memory, targets{times(8)}}

	diskRate    = metric{"Synced 1 MB appends", bandwidth, targets{}}
	diskSyncP50 = metric{"One synced 4 KB overwrite, p50", elapsed, targets{}}
	diskSyncP99 = metric{"One synced 4 KB overwrite, p99", elapsed, targets{}}
)

var diskTable = table{"Without a broker", []metric{diskRate, diskSyncP50, diskSyncP99}, []system{disk}, nil}

// nodeSuite measures memory first, before the other loads have made the processes grow.
func nodeSuite() suite {
	return suite{name: "node", title: "One node", workloads: []workload{
		{name: "small", run: producing(small, smallRate, smallMemory), systems: everyPromise},
		{name: "bulk", run: producing(bulk, bulkRate, bulkMemory), systems: everyPromise, needsDisk: true},
		{name: "large", run: producing(large, largeRate), systems: everyPromise, needsDisk: true},
		{name: "lz4", run: producing(bulkIn(record.LZ4), lz4Rate), systems: everyPromise},
		{name: "zstd", run: producing(bulkIn(record.Zstd), zstdRate), systems: everyPromise},
		{name: "catch-up", run: catchUp(bulk, catchUpRate), systems: defaults},
		{name: "follow", run: follow, systems: everyPromise},
		{name: "latency", run: latency(latencyP50, latencyP99), systems: everyPromise, needsDisk: true},
		{name: "commits", run: commits(commitRate), systems: neverCached},
		{name: "wide", run: producing(wide, wideRate), systems: everyPromise},
	}, tables: []table{
		{"Workload", []metric{
			smallRate, wideRate, bulkRate, largeRate, lz4Rate, zstdRate, catchUpRate, followRate, latencyP50, latencyP99, commitRate,
		}, modes, comparisons[:]},
		{"Measure", []metric{smallMemory, bulkMemory}, defaults, comparisons[:1]},
		diskTable,
	}}
}

func coordinatorSuite() suite {
	return suite{name: "groups", title: "Transactions and groups", workloads: []workload{
		{name: "transactions", run: transactions(transactionRate, true), systems: neverCached},
		{name: "transactions-older", run: transactions(olderTransactionRate, false), systems: neverCached},
		{name: "share", run: sharing(bulkShareRate, sharedInBulk), systems: defaults},
		{name: "share-singly", run: sharing(singleShareRate, sharedOneByOne), systems: defaults},
		{name: "rebalance", run: rebalance, systems: defaults, oneShot: true},
	}, tables: []table{
		{"Workload", []metric{transactionRate, olderTransactionRate, bulkShareRate, singleShareRate, settleTime}, modes, comparisons[:]},
	}}
}

func lifecycleSuite() suite {
	return suite{name: "lifecycle", title: "Starting and recovering", workloads: []workload{
		{name: "new-group", run: newGroup, systems: defaults, oneShot: true},
		{name: "partitions", run: manyPartitions, systems: defaults, oneShot: true},
		{name: "launch", run: launch, systems: defaults, ownBroker: true},
		{name: "recovery", run: recovery, systems: defaults, ownBroker: true},
		{name: "recovery-10x", run: tenfoldRecovery, systems: []system{klammTenfold}, ownBroker: true, ownRounds: true},
	}, tables: []table{
		{"Measure", []metric{launchTime, recoveryTime, newGroupTime, manyPartitionsTime, idleMemory}, defaults, comparisons[:1]},
		{"Against itself", []metric{bigRecoveryTime}, []system{klamm, klammTenfold}, []comparison{{"With ten times the data", klammTenfold, klamm}}},
	}}
}

// producing measures a shape, and reports it under each metric according to that one's unit.
func producing(s shape, metrics ...metric) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) error {
		u, err := t.produceLoad(ctx, s)
		if err != nil {
			return err
		}
		readings := map[unit]reading{records: u.reading(1), bandwidth: u.reading(s.recordBytes), memory: {value: u.peakResidentBytes}}
		for _, m := range metrics {
			t.record(m, readings[m.unit])
		}
		return nil
	}
}
