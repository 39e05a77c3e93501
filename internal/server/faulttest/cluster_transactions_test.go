package faulttest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// transacting has one transaction coordinator.
var transacting = with(threeNodes, "transaction.state.log.num.partitions=1")

var transactionVersions = map[string]int16{"older protocol": 1, "version 2": 2}

// prepareTransactions gives the topic a partition on each node, and sets the protocol that producers will choose.
func (c *trial) prepareTransactions(version int16) {
	c.t.Helper()
	c.CreateTopics(klamm.TopicSpec{Name: orders, Replicas: [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}}})
	const safeDowngrade = 2
	resp := nodetest.Ask[*kmsg.UpdateFeaturesResponse](c.dial(1), &kmsg.UpdateFeaturesRequest{
		Version: 2, TimeoutMillis: 10_000,
		FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
			{Feature: metadata.TransactionVersion, MaxVersionLevel: version, UpgradeType: safeDowngrade},
		},
	})
	c.require(resp.ErrorCode == 0, "UpdateFeatures gave %+v", resp)
	c.WaitHealthy()
}

func (c *trial) transactionalProducer(id string, timeout time.Duration) *klamm.TransactionalProducer {
	c.t.Helper()
	p, err := klamm.NewTransactionalProducer(klamm.ProducerConfig{
		Brokers: c.Addrs(), Connection: klamm.Connection{Dial: c.Dial}, Logger: c.Logger(), TransactionalID: id, TransactionTimeout: timeout,
	})
	c.must(err)
	c.t.Cleanup(func() { _ = p.Close(c.t.Context()) }) // Each transaction has an outcome of its own.
	return p
}

// writeEverywhere sends a value to each partition in turn, and calls between before the last.
func writeEverywhere(ctx context.Context, tx *klamm.Transaction, value string, between func()) error {
	for n := range int32(3) {
		if n == 2 {
			between()
		}
		if _, err := tx.Send(ctx, klamm.Record{Topic: orders, Partition: klamm.InPartition(n), Value: []byte(value)}).Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkCommitted requires a committed read of each partition to reach its end, and to give exactly these values.
func (c *trial) checkCommitted(want []string) {
	c.t.Helper()
	c.WaitHealthy()
	admin := c.Admin()
	c.within(time.Minute, "every transaction to end", func() bool {
		stable, stableErr := admin.StableOffsets(c.t.Context(), orders)
		ends, endsErr := admin.EndOffsets(c.t.Context(), orders)
		return stableErr == nil && endsErr == nil && maps.Equal(stable, ends)
	})
	slices.Sort(want)
	for n, values := range c.readCommitted(3) {
		slices.Sort(values)
		c.require(slices.Equal(values, want), "partition %d gives %q, want %q", n, values, want)
	}
}

// readCommitted returns the values in each of the topic's first partitions.
func (c *trial) readCommitted(partitions int32) [][]string {
	c.t.Helper()
	cfg := klamm.ConsumerConfig{Brokers: c.Addrs(), Connection: klamm.Connection{Dial: c.Dial}, Logger: c.Logger()}
	for n := range partitions {
		cfg.Partitions = append(cfg.Partitions, klamm.TopicPartition{Topic: orders, Partition: n})
	}
	consumer, err := klamm.NewConsumer(cfg)
	c.must(err)
	defer func() { c.must(consumer.Close(c.t.Context())) }()
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
	defer cancel()
	got := make([][]string, partitions)
	for m, err := range consumer.Records(ctx) {
		if ctx.Err() == nil {
			c.must(err)
			got[m.Partition] = append(got[m.Partition], string(m.Value))
		}
	}
	return got
}

var transactionVictims = map[string]func(*trial) int32{
	"the coordinator": (*trial).transactionCoordinator,
	"a leader":        func(c *trial) int32 { return c.others(c.transactionCoordinator())[0] },
}

func TestTransactionIsWholeWheneverItsCoordinatorOrALeaderDies(t *testing.T) {
	const syncTime = 10 * time.Millisecond
	tryEach(t, transacting, transactionVersions, func(c *trial, version int16) {
		c.prepareTransactions(version)
		for _, id := range c.Nodes() {
			c.SlowDisk(id, syncTime)
		}
		ctx, p := c.t.Context(), c.transactionalProducer(payments, time.Minute)
		var want []string
		for name, choose := range transactionVictims {
			// Step 0 is before the commit, which takes three syncs: to prepare, to write the markers and to complete.
			for step := range 5 {
				tx, err := p.Begin(ctx)
				c.must(err)
				victim, value := choose(c), fmt.Sprint(name, " at step ", step)
				var killer sync.WaitGroup
				c.must(writeEverywhere(ctx, tx, value, func() {
					if step == 0 {
						c.Kill(victim)
					}
				}))
				killer.Go(func() {
					if step > 0 {
						time.Sleep(time.Duration(step)*syncTime - syncTime/2)
						c.CutPower(victim)
					}
				})
				err = tx.Commit(ctx)
				killer.Wait()
				c.must(err)
				want = append(want, value)
				c.Restart(victim)
				c.WaitHealthy()
				_, err = c.Admin().ElectLeaders(ctx, klamm.PreferredElection)
				c.must(err)
			}
		}
		c.checkCommitted(want)
	})
}

func TestTransactionsInARowMeetNoRetry(t *testing.T) {
	tryEach(t, transacting, transactionVersions, func(c *trial, version int16) {
		c.prepareTransactions(version)
		for _, id := range c.Nodes() {
			c.SlowDisk(id, time.Millisecond)
		}
		ctx, p := c.t.Context(), c.transactionalProducer(payments, time.Minute)
		for round, value := range numbered("row", 5) {
			began := time.Now()
			c.must(p.Transact(ctx, func(tx *klamm.Transaction) error { return writeEverywhere(ctx, tx, value, func() {}) }))
			// In the bubble only syncs take time, and they come to far less than one pause before a retry.
			c.require(round == 0 || time.Since(began) < 50*time.Millisecond, "transaction %d took %v", round, time.Since(began))
		}
	})
}

func TestCommitThatComesAfterTheTimeoutOfALostCoordinatorNeverShows(t *testing.T) {
	tryEach(t, transacting, transactionVersions, func(c *trial, version int16) {
		c.prepareTransactions(version)
		ctx, p := c.t.Context(), c.transactionalProducer(payments, time.Second)
		victim := int32(0)
		err := p.Transact(ctx, func(tx *klamm.Transaction) error {
			err := writeEverywhere(ctx, tx, "late", func() {})
			victim = c.transactionCoordinator()
			c.CutPower(victim) // Which takes longer to notice than the transaction has.
			time.Sleep(5 * time.Second)
			return err
		})
		c.require(errors.Is(err, klamm.ErrTransactionTimedOut), "the commit gave %v", err)
		c.Restart(victim)
		c.WaitHealthy()
		c.must(p.Transact(ctx, func(tx *klamm.Transaction) error { return writeEverywhere(ctx, tx, "next", func() {}) }))
		c.checkCommitted([]string{"next"})
	})
}

func TestTransactionsThatRaceTheirTimeoutLoseNothingAndBlockNoReader(t *testing.T) {
	tryEach(t, transacting, transactionVersions, func(c *trial, version int16) {
		c.prepareTransactions(version)
		for _, id := range c.Nodes() {
			c.SlowDisk(id, time.Millisecond)
		}
		const producers, rounds = 4, 10
		ctx := c.t.Context()
		var committed [producers][]string
		var load sync.WaitGroup
		for i := range producers {
			p := c.transactionalProducer(fmt.Sprint("payments-", i), time.Second)
			load.Go(func() {
				for round := range rounds {
					// The timeout comes after the commit in the first round, and a little sooner in each that follows.
					value, pause := fmt.Sprint(i, "-", round), time.Duration(970+round*producers+i)*time.Millisecond
					err := p.Transact(ctx, func(tx *klamm.Transaction) error {
						return writeEverywhere(ctx, tx, value, func() { time.Sleep(pause) })
					})
					if err == nil {
						committed[i] = append(committed[i], value)
					} else if !errors.Is(err, klamm.ErrTransactionTimedOut) {
						c.t.Errorf("transaction %s: %v", value, err)
					}
				}
			})
		}
		load.Wait()
		want := slices.Concat(committed[:]...)
		c.require(len(want) > 0 && len(want) < producers*rounds, "%d transactions committed, so there was no race", len(want))
		c.checkCommitted(want)
	})
}
