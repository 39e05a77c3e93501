package client

import (
	"cmp"
	"crypto/rand"
	"math"
	"time"
)

// TransformerConfig holds the settings of a [Transformer]. Only Consumer is required.
type TransformerConfig struct {
	// Consumer says what to read. It needs a Group. Offsets are committed only in transactions, so it takes no
	// CommitInterval, and aborted records must stay out, so it takes no ReadUncommitted.
	Consumer ConsumerConfig
	// Producer says how to write. It must be for the same cluster, and with no Brokers it takes the consumer's Brokers
	// and Connection. Its TransactionTimeout is 10 s by default, since after a crash the group waits that long.
	//
	// It needs no TransactionalID: the group fences a member that has lost its partitions (KIP-447). With one that
	// lasts through restarts, a new process does not wait for the old one's transaction to time out. The default is
	// the group's name with the consumer's InstanceID, or else with a random suffix. A consumer with fixed Partitions
	// is no member, so only the id can fence it: there it is required, and must be the same after a restart.
	Producer ProducerConfig

	// CommitInterval is how long a transaction gathers records, from its first. Readers of the output wait that long
	// for it. It must be at most half of the TransactionTimeout. The default is 100 ms.
	CommitInterval time.Duration
	// MaxRecords ends a transaction sooner, once it has had so many records to transform. The default is 10,000.
	MaxRecords int
	// Retries is how many transactions in a row may be aborted and tried again before Run gives up. Those that a
	// rebalance aborts do not count. The default is 10; it can be [Off].
	Retries int
}

// check fills in the defaults, and sets the consumer and the producer up for transactions.
func (cfg *TransformerConfig) check() error {
	s := &settings{owner: "TransformerConfig"}
	in, out := &cfg.Consumer, &cfg.Producer
	switch {
	case in.Group == "":
		s.fail("Consumer.Group", "is empty; the group stores how far the input has been transformed")
	case in.CommitInterval != 0 && in.CommitInterval != Off:
		s.fail("Consumer.CommitInterval", "offsets are committed with each transaction; set TransformerConfig.CommitInterval")
	case in.ReadUncommitted:
		s.fail("Consumer.ReadUncommitted", "it would commit the results of records that were aborted")
	case len(in.Partitions) > 0 && out.TransactionalID == "":
		s.fail("Producer.TransactionalID", "is empty; with Consumer.Partitions only an id that lasts through restarts stops an earlier process")
	}
	in.CommitInterval = Off
	if len(out.Brokers) == 0 {
		out.Brokers, out.Connection = in.Brokers, in.Connection
	}
	out.Logger = cmp.Or(out.Logger, in.Logger)
	out.TransactionalID = cmp.Or(out.TransactionalID, in.Group+"-"+cmp.Or(in.InstanceID, rand.Text()))
	out.TransactionTimeout = s.milliseconds("Producer.TransactionTimeout", out.TransactionTimeout, 10*time.Second)

	cfg.MaxRecords = s.number("MaxRecords", cfg.MaxRecords, 10_000, 1, math.MaxInt)
	cfg.Retries = s.optionalNumber("Retries", cfg.Retries, 10, math.MaxInt)
	longest := out.TransactionTimeout / 2
	if cfg.CommitInterval = s.duration("CommitInterval", cfg.CommitInterval, min(100*time.Millisecond, longest)); cfg.CommitInterval > longest {
		s.fail("CommitInterval", "must be at most half of Producer.TransactionTimeout, which is %v, not %v", out.TransactionTimeout, cfg.CommitInterval)
	}
	return s.err
}
