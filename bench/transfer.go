package main

// hugeRecords has records just under the default max.message.bytes.
var hugeRecords = shape{connections: 2, partitions: 12, requestBatches: 1, batchRecords: 1, recordBytes: 1e6}

var (
	hugeProduceRate = metric{"Produce 1 MB records", bandwidth, targets{diskBound, times(2), times(2)}}
	hugeConsumeRate = metric{"Consume 1 MB records", bandwidth, targets{times(2)}}
)

// transferSuites move data in the ways that the basic loads leave out.
func transferSuites() []suite {
	return []suite{{
		name: "transfer", title: "Large records, cold reads and the Go client",
		workloads: []workload{
			{name: "huge-produce", run: producing(hugeRecords, hugeProduceRate), systems: everyPromise, needsDisk: true},
			{name: "huge-consume", run: catchUp(hugeRecords, hugeConsumeRate), systems: defaults},
			{name: "go-client", run: throughGoClient, systems: endToEndSystems},
			{name: "cold", run: readUncached, systems: defaults, needsProcess: true},
		},
		tables: []table{
			{"Large records", []metric{hugeProduceRate, hugeConsumeRate}, modes, comparisons[:]},
			{"Through klamm's client", goClientRows.all(), endToEndSystems, comparisons[:2]},
			{"Reads that miss the page cache", coldRows, defaults, comparisons[:1]},
			diskTable,
		},
	}, {
		name: "stock", title: "Stock clients",
		workloads: []workload{
			{name: "java", run: throughJava, systems: endToEndSystems, external: true},
			{name: "librdkafka", run: throughLibrdkafka, systems: endToEndSystems, external: true},
		},
		tables: []table{{"Through a stock client", append(javaRows.all(), librdkafkaRows.all()...), endToEndSystems, comparisons[:2]}},
	}, {
		name: "rebuild", title: "Rebuilding replicas", clustered: true,
		workloads: []workload{
			{name: "rebuild", run: rebuilding(rebuildTime, large, 12, gb), systems: defaults, needsDisk: true},
			{name: "rebuild-small", run: rebuilding(smallRebuildTime, large, 12, gb/10), systems: defaults, oneShot: true},
			{name: "rebuild-wide", run: rebuilding(wideRebuildTime, bulk, 1200, gb/10), systems: defaults, oneShot: true},
		},
		tables: []table{
			{"Until a new replica of each is in sync", []metric{smallRebuildTime, rebuildTime, wideRebuildTime}, defaults, comparisons[:1]},
			diskTable,
		},
	}}
}

// scaledInput returns the size of an input that is worked through once. A warm-up takes it in many short runs.
func (t *trial) scaledInput(usual float64) float64 {
	if t.warming {
		usual /= 3
	}
	return usual * t.scale
}
