// Package ecosystem holds scenarios that run what is built on Kafka against a real broker
// process: Kafka Streams, Flink, Connect with Debezium, MirrorMaker 2, Spring Kafka and Burrow.
// They take minutes, so they run only when asked to, and one at a time:
//
//	go test -count=1 -timeout 1h . -slow                          # klamm, built from this checkout
//	KLAMM_TEST_BROKER=kafka go test -count=1 -timeout 1h . -slow  # Apache Kafka
//
// With -artifacts, the logs of the brokers and of the programs are kept.
//
// They also follow docs/moving.md. Its way with a backup is quick, and runs without -slow.
//
// A scenario must pass on Kafka before it may judge klamm. Every listener is bound to 127.0.0.1.
//
// The tests need a JDK (17 or later), Maven, PostgreSQL with pg_config, and Burrow. Each
// folder of apps is installed in the user's cache folder on first use.
//
// Debian's Burrow 1.2.1 sends a version of ListOffsets that Kafka 4 has removed, so on Kafka it
// needs KLAMM_TEST_BROKER=kafka-3.9.1 and -run Burrow/classic.
package ecosystem
