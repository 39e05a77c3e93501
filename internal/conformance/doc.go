// Package conformance holds only tests. They speak the wire protocol over plain sockets to a real
// broker process, and expect what Apache Kafka does. To run them against Kafka itself:
//
//	KLAMM_TEST_BROKER=kafka go test ./internal/conformance
//
// All tests share one broker, or one cluster of three, so each makes its own topics and groups. A test that
// disturbs others, as a restart does, must not call t.Parallel: it then runs alone, before the parallel ones start.
// Tests put lower bounds on time, but no upper bound other than a minute's patience.
package conformance
