// Package transactor speaks to the coordinators for one transactional id, in version 2 of the protocol (KIP-890) if
// the cluster has it, and else in the older one. It knows nothing of records. Invariants:
//   - A transaction is said to be aborted only if it can never commit.
//   - After an abort, or a request that went unanswered, the next transaction has a new epoch. So no late request can
//     join it or end it.
//   - A producer that has been fenced never takes its id back.
package transactor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// Config has no defaults.
type Config struct {
	ID      string
	Timeout time.Duration
	Backoff transport.Backoff
}

// Producer is the id and epoch by which brokers know the holder of a transactional id.
type Producer struct {
	ID    int64
	Epoch int16
}

var noProducer = Producer{ID: -1, Epoch: -1}

// Transactor runs one transaction at a time: Begin may be called only once the last one's Commit or Abort has returned.
type Transactor struct {
	config   Config
	cluster  *cluster.Cluster
	producer Producer
	version2 bool
	broken   error       // Why there can be no more transactions.
	strays   atomic.Bool // An attempt went unanswered under this epoch, and may yet arrive.
}

// New returns a Transactor that has not yet asked any broker.
func New(c *cluster.Cluster, config Config) *Transactor {
	return &Transactor{config: config, cluster: c, producer: noProducer}
}

// Begin returns the next transaction. The first call takes the id from any other producer, whose open transaction is
// aborted. Later ones send nothing.
func (t *Transactor) Begin(ctx context.Context) (*Transaction, error) {
	if t.broken != nil {
		return nil, t.broken
	}
	if t.producer == noProducer {
		versions, err := t.cluster.Versions(ctx)
		if err != nil {
			return nil, err
		}
		t.version2 = slices.ContainsFunc(versions.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
			return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
		})
		if err := t.NewEpoch(ctx); err != nil {
			return nil, err
		}
	}
	return &Transaction{transactor: t, Producer: t.producer, Version2: t.version2}, nil
}

// firstRenewingInitVersion is the first InitProducerId that says which epoch its sender had (KIP-360).
const firstRenewingInitVersion = 3

// NewEpoch fences all earlier epochs. It fails if ours is no longer the latest that was given out.
func (t *Transactor) NewEpoch(ctx context.Context) error {
	req := &kmsg.InitProducerIDRequest{
		TransactionalID: &t.config.ID, TransactionTimeoutMillis: int32(t.config.Timeout.Milliseconds()),
		ProducerID: t.producer.ID, ProducerEpoch: t.producer.Epoch,
	}
	bounded := transport.Request{Request: req, Min: firstRenewingInitVersion}
	_, err := call(ctx, t, t.route(), bounded, func(r *kmsg.InitProducerIDResponse) error {
		if r.ErrorCode == 0 {
			t.advance(r.ProducerID, r.ProducerEpoch)
		}
		return cluster.Refusal(r.ErrorCode, nil)
	})
	switch {
	case errors.Is(err, kerr.InvalidTransactionTimeout):
		return fmt.Errorf("TransactionTimeout is %v; lower it, or raise the brokers' transaction.max.timeout.ms: %w", t.config.Timeout, err)
	case err != nil:
		return fmt.Errorf("get a producer epoch: %w", err)
	}
	return nil
}

func (t *Transactor) advance(id int64, epoch int16) {
	t.producer = Producer{id, epoch}
	t.strays.Store(false)
}

func (t *Transactor) route() cluster.Route { return cluster.TransactionCoordinator(t.config.ID) }

// call repeats a request for as long as its failure may pass and ctx lasts. Unsure reports whether an attempt may have
// taken effect even though err is not nil.
func call[R kmsg.Response](ctx context.Context, t *Transactor, route cluster.Route, req kmsg.Request, check func(R) error) (unsure bool, err error) {
	for failures := 1; ; failures++ {
		answered := false
		_, err = cluster.Call(ctx, t.cluster, route.Once(), req, func(reply R) error {
			answered = true
			return check(reply)
		})
		if err == nil {
			return false, nil
		}
		if errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
			err = fmt.Errorf("the producer needs the right to Write transactional id %q: %w", t.config.ID, err)
		}
		if !answered {
			t.strays.Store(true)
		}
		// A coordinator that cannot write its log says one of these, and its successor may find the write all the same.
		failed := transport.Retriable(err) || errors.Is(err, kerr.UnknownServerError)
		unsure = unsure || failed || !answered && (transport.MaybeSent(err) || ctx.Err() != nil || errors.Is(err, transport.ErrClosed))
		if !failed && !errors.Is(err, kerr.ConcurrentTransactions) || ctx.Err() != nil {
			return unsure, err
		}
		if transport.Sleep(ctx, cluster.RetryDelay(t.config.Backoff, err, failures)) != nil {
			return unsure, cluster.Expired(ctx, err)
		}
	}
}
