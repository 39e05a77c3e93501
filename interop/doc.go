// Package interop holds scenarios that run stock Kafka clients, and klamm's own,
// against a real broker process:
//
//	go test -count=1 ./...                          # klamm, built from this checkout
//	KLAMM_TEST_BROKER=kafka go test -count=1 ./...  # Apache Kafka
//
// Scenarios that do not ask for a cluster get a lone broker, or with -layout three
// brokers, whose three controllers are combined with them or separate:
//
//	go test -count=1 . -layout combined
//
// The run under faults is short unless it is given more of them:
//
//	go test -count=1 -timeout 1h -run Faults . -faults 200 -seed 7
//
// The scenarios of klamm's own client also run on the oldest Kafka that it supports:
//
//	KLAMM_TEST_BROKER=kafka-2.8.2 go test -count=1 -run TestClient ./...
//
// A scenario must pass on Kafka before it may judge klamm. Pass -count=1,
// because the go command cannot see that the broker's source has changed.
//
// The tests need a JDK (17 or later), Maven, Python (3.10 or later) with pip,
// Node.js with npm, and kcat. They install the clients in the user's cache
// folder on first use. A client that cannot be run fails its tests.
package interop
