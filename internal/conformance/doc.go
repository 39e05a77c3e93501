// Package conformance holds only tests. They speak the wire protocol over plain sockets to a real
// broker process, and expect what Apache Kafka does. To run them against Kafka itself:
//
//	KLAMM_TEST_BROKER=kafka go test ./internal/conformance
//
// Tests share a plain broker, two secured ones and a cluster of three, so each makes its own topics, groups and users.
// A test that disturbs others, as a restart does, must not call t.Parallel: it then runs alone, before the others.
// Tests put lower bounds on time, but no upper bound other than a minute's patience.
package conformance
