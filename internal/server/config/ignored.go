package config

import (
	"path"
	"slices"
)

// An ignored is a family of Kafka's broker keys that mean nothing here.
type ignored struct {
	because  string
	patterns []string // As for path.Match.
}

var ignoredKeys = []ignored{
	{
		because:  noKerberos,
		patterns: []string{"sasl.kerberos.*"},
	},
	{
		because:  noTokens,
		patterns: []string{"delegation.token.*"},
	},
	{
		because:  "Go's TLS has no such choice, and ssl.enabled.protocols alone picks the versions",
		patterns: []string{"ssl.protocol", "ssl.keymanager.algorithm", "ssl.trustmanager.algorithm", "ssl.secure.random.implementation"},
	},
	{
		because:  "a new certificate may always have another subject and other host names",
		patterns: []string{"ssl.allow.dn.changes", "ssl.allow.san.changes"},
	},
	{
		because: "klamm paces its own calls to an issuer, and renews a token when it is about to expire",
		patterns: []string{
			"sasl.login.refresh.*", "sasl.login.retry.*", "sasl.login.connect.timeout.ms", "sasl.login.read.timeout.ms",
			"sasl.oauthbearer.jwks.endpoint.retry.*",
		},
	},
	{
		because:  "a node gets its token with a client id and secret, and a token's scope gives no rights",
		patterns: []string{"sasl.oauthbearer.assertion.*", "sasl.oauthbearer.header.urlencode", "sasl.oauthbearer.scope.claim.name"},
	},
	{
		because: "Go's runtime and the operating system size this",
		patterns: []string{
			"num.network.threads", "num.recovery.threads.per.data.dir", "background.threads", "log.cleaner.threads",
			"group.coordinator.*", "socket.listen.backlog.size", "*.purgatory.purge.interval.requests",
			"share.coordinator.threads", "share.coordinator.append.linger.ms", "share.coordinator.cached.buffer.max.bytes",
		},
	},
	{
		because: "klamm's storage works another way",
		patterns: []string{
			"log.cleaner.io.*", "log.dir.failure.timeout.ms", "log.flush.offset.checkpoint.interval.ms",
			"log.flush.start.offset.checkpoint.interval.ms", "log.initial.task.delay.ms", "producer.id.expiration.check.interval.ms",
			"offsets.load.buffer.size", "offsets.topic.compression.codec", "alter.log.dirs.*", "num.replica.alter.log.dirs.threads",
			"replica.alter.log.dirs.io.max.bytes.per.second", "replica.high.watermark.checkpoint.interval.ms",
			"transaction.state.log.load.buffer.size", "share.coordinator.load.buffer.size", "share.coordinator.*snapshot*",
			"share.coordinator.state.topic.compression.codec", "share.coordinator.state.topic.prune.interval.ms",
		},
	},
	{
		because:  "the metadata log lives in the data folder, and only snapshots trim it",
		patterns: []string{"metadata.log.dir", "metadata.log.segment.*", "metadata.log.max.snapshot.interval.ms", "metadata.max.*", "internal.metadata.*"},
	},
	{
		because:  "controllers become voters by themselves, unless controller.quorum.voters lists them",
		patterns: []string{"controller.quorum.auto.join.enable"},
	},
	{
		because: "the timing of elections, heartbeats and calls between nodes follows from broker.session.timeout.ms",
		patterns: []string{
			"controller.quorum.election.*", "controller.quorum.fetch.timeout.ms", "controller.quorum.request.timeout.ms",
			"controller.quorum.retry.backoff.ms", "controller.socket.timeout.ms", "broker.heartbeat.interval.ms", "request.timeout.ms",
			"socket.connection.setup.*", "replica.socket.timeout.ms", "controlled.shutdown.max.retries", "controlled.shutdown.retry.backoff.ms",
		},
	},
	{
		because: "a leader sends to each follower as soon as there is something to send, in batches that size themselves",
		patterns: []string{
			"num.replica.fetchers", "replica.fetch.wait.max.ms", "replica.fetch.min.bytes", "replica.fetch.backoff.ms",
			"replica.fetch.response.max.bytes", "replica.socket.receive.buffer.bytes", "replication.quota.window.*",
			"controller.quorum.append.linger.ms", "controller.quorum.fetch.max.bytes", "controller.quorum.fetch.snapshot.max.bytes",
		},
	},
	{
		because:  "an election does not wait for a timer or a threshold",
		patterns: []string{"unclean.leader.election.interval.ms", "leader.imbalance.per.broker.percentage"},
	},
	{
		because:  "every listener opens at once, and only initial.broker.registration.timeout.ms bounds the start",
		patterns: []string{"early.start.listeners", "server.max.startup.time.ms"},
	},
	{
		because:  "each transaction and transactional id has its own timer, and a write waits for the transaction before it to end",
		patterns: []string{"transaction.*.cleanup.interval.ms", "add.partitions.to.txn.*"},
	},
	{
		because:  "a group's assignor runs in its coordinator, which sees new topics at once and sets up no state beforehand",
		patterns: []string{"group.*.assignor.offload.enable", "group.consumer.regex.refresh.interval.ms", "group.share.initialize.retry.interval.ms"},
	},
	{
		because:  "klamm has no Streams groups (KIP-1071); Kafka Streams works with group.protocol=classic, which is its default",
		patterns: []string{"group.streams.*"},
	},
	{
		because:  "the feature share.version turns share groups on and off",
		patterns: []string{"group.share.enable"},
	},
	{
		because:  "remote storage is off",
		patterns: []string{"remote.*", "rsm.config.*", "rlmm.config.*", "follower.fetch.last.tiered.offset.enable"},
	},
	{
		because: "it belongs to the JVM, a plug-in or a vendor's edition",
		patterns: []string{
			"metric.reporters", "metrics.*", "kafka.metrics.*", "telemetry.max.bytes", "unstable.*", "confluent.*",
			"controller.performance.*", "group.share.*.class.name",
		},
	},
	{
		because:  "listeners and advertised.listeners have replaced it",
		patterns: []string{"port", "host.name", "advertised.port", "advertised.host.name"},
	},
	{
		because: "Kafka 4 has dropped it too",
		patterns: []string{
			"zookeeper.*", "broker.id.generation.enable", "reserved.broker.max.id", "inter.broker.protocol.version", "log.message.format.version",
			"log.message.downconversion.enable", "log.message.timestamp.difference.max.ms", "offsets.commit.required.acks",
		},
	},
}

// findIgnored returns the family of a key that is not in the table, or nil.
func findIgnored(name string) *ignored {
	for i := range ignoredKeys {
		if slices.ContainsFunc(ignoredKeys[i].patterns, func(pattern string) bool { return matches(pattern, name) }) {
			return &ignoredKeys[i]
		}
	}
	return nil
}

func matches(pattern, name string) bool {
	ok, err := path.Match(pattern, name)
	return ok && err == nil
}
