package client

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/client/internal/sharefetcher"
	"github.com/klamm-io/klamm/internal/transport"
)

// shareSessionTimeout is how long a share consumer reads on with no answer from its coordinator: the brokers' default.
const shareSessionTimeout = 45 * time.Second

// ShareConsumerConfig holds the settings of a [ShareConsumer]. It needs Brokers, Group and Topics. Any other field
// that is zero takes its default. Where to start, the length of a lock, the limit on deliveries and the isolation
// level are the group's settings: see [Admin.AlterGroupConfigs].
type ShareConsumerConfig struct {
	// Brokers has the host:port of one or more of the cluster's brokers.
	Brokers    []string
	Connection Connection
	// Logger gets warnings and errors. Default: [slog.Default].
	Logger *slog.Logger

	// Group is the share group. No consumer group may have its name.
	Group string
	// Topics are the topics to read. They need not exist yet, and may gain partitions later.
	Topics []string

	// MaxHold is how long locks are renewed for a body that neither returns nor calls [ShareMessage.Renew]. They then
	// run out, and others get the records. Default: 5 min.
	MaxHold time.Duration
	// FetchMaxRecords bounds the records that are acquired in one request, and those that the consumer aims to have
	// waiting. Within that it takes what its loops will finish in half a second. Default: 500.
	FetchMaxRecords int
	// FetchMaxBytes bounds one reply, but for a larger batch. Up to twice that is held for each broker. Default: 4 MiB.
	FetchMaxBytes int
	// FetchMaxWait is how long a broker waits for a record. Close and new partitions may wait as long. Default: 500 ms.
	FetchMaxWait time.Duration
	// RetryBackoff is the wait after a failed request. It doubles up to RetryBackoffMax. Defaults: 100 ms and 1 s.
	RetryBackoff, RetryBackoffMax time.Duration
}

// shareSettings is a ShareConsumerConfig that has been checked, divided among the parts that use it.
type shareSettings struct {
	cluster cluster.Config
	fetcher sharefetcher.Config
	member  membership.Config
}

func (cfg *ShareConsumerConfig) check() (shareSettings, error) {
	s := &settings{owner: "ShareConsumerConfig"}
	out := shareSettings{cluster: s.cluster(cfg.Brokers, cfg.Connection, cfg.Logger)}
	switch {
	case cfg.Group == "":
		s.fail("Group", "is empty; set it to the name of the share group")
	case len(cfg.Topics) == 0:
		s.fail("Topics", "is empty; set it to say what to read")
	case slices.Contains(cfg.Topics, ""):
		s.fail("Topics", "has an empty name")
	}
	id, logger := membership.NewMemberID(), out.cluster.Transport.Logger
	out.cluster.RetryBackoff = s.backoff("RetryBackoff", cfg.RetryBackoff, cfg.RetryBackoffMax,
		transport.Backoff{Base: 100 * time.Millisecond, Max: time.Second})
	out.fetcher = sharefetcher.Config{
		Group: cfg.Group, MemberID: id, Backoff: out.cluster.RetryBackoff, Logger: logger,
		MaxRecords: s.number("FetchMaxRecords", cfg.FetchMaxRecords, 500, 1, math.MaxInt32),
		MaxBytes:   s.fetchMaxBytes(cfg.FetchMaxBytes, out.cluster.Transport.MaxReplyBytes),
		MaxWait:    s.milliseconds("FetchMaxWait", cfg.FetchMaxWait, 500*time.Millisecond),
		MaxHold:    s.duration("MaxHold", cfg.MaxHold, 5*time.Minute),
	}
	out.member = membership.Config{
		Group: cfg.Group, Protocol: membership.Share, MemberID: id, Topics: slices.Clone(cfg.Topics), Logger: logger,
		SessionTimeout: shareSessionTimeout, HeartbeatInterval: shareSessionTimeout / 3,
	}
	return out, s.err
}
