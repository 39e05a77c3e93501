package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/client"
)

const (
	// progressInterval is how often the consumer's position is compared with the end. Records alone
	// cannot tell, since a partition may end in a gap or a transaction's marker.
	progressInterval = 10 * time.Millisecond
	// groupProgressInterval is how often a member with no partitions asks how far the others are.
	groupProgressInterval = time.Second
	// outputBatchRecords is the most records that go out in one write.
	outputBatchRecords = 2048
)

type consumeFlags struct {
	group, separator string
	partitions       []int32
	start            client.Position
	count            int
	exit             bool
	uncommitted      bool
}

func consumeCommand() *cobra.Command {
	f := consumeFlags{count: math.MaxInt}
	cmd := &cobra.Command{
		Use:   "consume TOPIC...",
		Short: "Print the records of topics, one on each line",
		Long: `Print the records of topics, one on each line, from the beginning, and wait for more.

A pipe or a file gets each value's exact bytes and a newline. A terminal gets control characters
and invalid UTF-8 as escapes, such as \x1b. With --group, only what has been printed is committed.
Records of aborted transactions are left out, and a partition ends for now at its first open one.`,
		Example: `  klamm consume greetings
  klamm consume orders --exit | wc -l
  klamm consume orders --group billing --count 100
  klamm consume prices --from 15m --key-separator =`,
		Args:    needTopics(true),
		PreRunE: func(cmd *cobra.Command, _ []string) error { return refuseEmpty(cmd, "group", "key-separator") },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.group, "group", "g", "", "share the partitions with this `GROUP`, and go on from where it stopped")
	flags.Int32SliceVarP(&f.partitions, "partition", "p", nil, "read only partition `N`; may be repeated")
	flags.Func("from", "start at `PLACE`, unless the group has an offset: start (default), end, an offset, an age such as 15m, or an RFC 3339 time", f.setStart)
	flags.BoolVarP(&f.exit, "exit", "e", false, "stop after the records that the partitions had at the start")
	flags.FuncP("count", "n", "stop after `N` records", positive(&f.count, strconv.IntSize))
	flags.BoolVar(&f.uncommitted, "uncommitted", false, "also print the records of transactions that are open or were aborted")
	flags.StringVarP(&f.separator, "key-separator", "K", "", "print each record's key, and this `TEXT`, before its value")
	cmd.RunE = addConnectFlags(cmd).run(f.consume)
	return cmd
}

func (f *consumeFlags) setStart(place string) error {
	if place == "start" {
		f.start = client.FromEarliest()
	} else if place == "end" {
		f.start = client.FromLatest()
	} else if offset, err := strconv.ParseInt(place, 10, 64); err == nil && offset >= 0 {
		f.start = client.FromOffset(offset)
	} else if age, err := time.ParseDuration(place); err == nil && age >= 0 {
		f.start = client.FromTime(time.Now().Add(-age))
	} else if at, err := time.Parse(time.RFC3339, place); err == nil {
		f.start = client.FromTime(at)
	} else {
		return errors.New("give start, end, an offset, an age such as 15m, or a time such as 2006-01-02T15:04:05Z")
	}
	return nil
}

func (f *consumeFlags) consume(cmd *cobra.Command, s *session, topics []string) error {
	// To be killed by a closed pipe would leave the group waiting for this member.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	cfg, err := f.config(cmd, s, topics)
	if err != nil {
		return err
	}
	var ends client.Offsets
	watch := f.exit || isTerminal(cmd.ErrOrStderr())
	if watch {
		listEnds := s.admin.StableOffsets
		if f.uncommitted {
			listEnds = s.admin.EndOffsets
		}
		// Only --exit is worth a failure. A hint may as well come early.
		if ends, err = s.promptly(cmd.Context(), listEnds, topics...); f.exit && f.needs(err) {
			return err
		}
	}
	var consumer *client.Consumer
	cfg.OnAssigned = func(_ context.Context, partitions []client.TopicPartition) error {
		consumer.Resume(partitions...) // One that stopAt has paused may come back at an earlier offset.
		return nil
	}
	if consumer, err = client.NewConsumer(cfg); err != nil {
		return err
	}
	defer warnOfOutages(cmd, func() client.NetworkStats { return consumer.Stats().Network })()
	if f.joins() {
		hint(cmd, "Joining group %q.", f.group)
	}

	reading, stop := context.WithCancel(cmd.Context())
	var watcher sync.WaitGroup
	if watch {
		watcher.Go(func() {
			if !f.awaitEnds(reading, s.admin, consumer, ends) {
				return
			}
			if f.exit {
				stop()
			} else {
				hint(cmd, "Waiting for new records. Ctrl-C stops.")
			}
		})
	}
	p := &printer{out: cmd.OutOrStdout(), escape: isTerminal(cmd.OutOrStdout()), separator: f.separator}
	err = f.print(reading, consumer, p, ends)
	stop()
	watcher.Wait()
	if cmd.Context().Err() != nil && f.exit && err == nil {
		err = errors.New("stopped before the end")
	}
	if err = cmp.Or(err, f.leave(cmd.Context(), consumer, p)); err != nil {
		return fmt.Errorf("%w; printed %s", err, plural(p.printed, "record"))
	}
	return nil
}

// config checks that there is something to read, and says what.
func (f *consumeFlags) config(cmd *cobra.Command, s *session, topics []string) (client.ConsumerConfig, error) {
	cfg := client.ConsumerConfig{
		Brokers: s.brokers, Connection: s.connection, Logger: s.logger,
		Group: f.group, Start: f.start, MaxBatchRecords: outputBatchRecords, ReadUncommitted: f.uncommitted,
		OnDataLoss: func(_ context.Context, loss *client.DataLossError) error {
			if !loss.Truncated && loss.Offset > loss.Resume { // To go on would print everything.
				return fmt.Errorf("topic %q partition %d ends before offset %d", loss.Topic, loss.Partition, loss.Offset)
			}
			cmd.PrintErrf("klamm: topic %q partition %d no longer has the records between offsets %d and %d; going on from %[4]d\n",
				loss.Topic, loss.Partition, loss.Offset, loss.Resume)
			return nil
		},
	}
	found, err := s.admin.DescribeTopics(cmd.Context(), topics...)
	if absent, ok := errors.AsType[*client.PartialError[string]](err); ok && absent.Is(client.ErrUnknownTopic) && !f.exit && len(f.partitions) == 0 {
		for topic := range absent.Failed {
			cmd.PrintErrf("klamm: topic %q does not exist; waiting for it to be created\n", topic)
		}
	} else if err != nil {
		return cfg, err
	}
	for _, topic := range found {
		for _, n := range f.partitions {
			if err := checkPartition(topic.Name, n, len(topic.Partitions)); err != nil {
				return cfg, err
			}
			cfg.Partitions = append(cfg.Partitions, client.TopicPartition{Topic: topic.Name, Partition: n})
		}
	}
	if len(f.partitions) == 0 {
		cfg.Topics = topics
	}
	return cfg, nil
}

// needs reports whether a failure to list offsets touches a partition that is to be read.
func (f *consumeFlags) needs(err error) bool {
	partial, ok := errors.AsType[*client.PartialError[client.TopicPartition]](err)
	if !ok || len(f.partitions) == 0 {
		return err != nil
	}
	for tp := range partial.Failed {
		if tp.Partition < 0 || slices.Contains(f.partitions, tp.Partition) {
			return true
		}
	}
	return false
}

// awaitEnds reports whether the consumer has finished its partitions up to ends before ctx ended.
// A member that has none waits for its group to get there.
func (f *consumeFlags) awaitEnds(ctx context.Context, admin *client.Admin, consumer *client.Consumer, ends client.Offsets) bool {
	for asked := time.Now(); ; {
		partitions := consumer.Stats().Partitions
		reached := len(partitions) > 0
		for tp, p := range partitions {
			reached = reached && atEnd(p, ends[tp])
		}
		if len(partitions) == 0 && f.joins() && time.Since(asked) >= groupProgressInterval {
			reached, asked = f.groupHasReached(ctx, admin, ends), time.Now()
		}
		if reached {
			return true
		}
		select {
		case <-time.After(progressInterval + time.Duration(len(partitions))*10*time.Microsecond):
		case <-ctx.Done():
			return false
		}
	}
}

// atEnd trusts an offset beyond the end only once a fetch has shown that the log has it.
func atEnd(p client.PartitionStats, end int64) bool {
	return p.Finished == end || p.Finished > end && (p.HighWatermark >= 0 || p.Paused)
}

func (f *consumeFlags) joins() bool { return f.group != "" && len(f.partitions) == 0 }

func (f *consumeFlags) groupHasReached(ctx context.Context, admin *client.Admin, ends client.Offsets) bool {
	committed, err := admin.CommittedOffsets(ctx, f.group)
	for tp, end := range ends {
		if committed[tp] < end {
			return false
		}
	}
	return err == nil && len(ends) > 0
}

// print runs until ctx ends, the count is reached, or nobody reads the output any more.
func (f *consumeFlags) print(ctx context.Context, consumer *client.Consumer, p *printer, ends client.Offsets) error {
	for batch, err := range consumer.Batches(ctx) {
		var late client.Offsets
		if f.exit {
			batch, late = splitAtEnds(batch, ends)
		}
		if err == nil {
			err = p.print(batch[:min(len(batch), f.count-p.printed)])
		}
		if err == nil && p.printed < f.count {
			err = stopAt(ctx, consumer, late)
		}
		if isClosedPipe(err) || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return nil
		}
		if err != nil || p.printed == f.count {
			return err
		}
	}
	return nil
}

// splitAtEnds removes the records at or beyond ends from a batch, and returns where they begin in each partition.
func splitAtEnds(batch []client.RawMessage, ends client.Offsets) (_ []client.RawMessage, late client.Offsets) {
	late = client.Offsets{}
	return slices.DeleteFunc(batch, func(m client.RawMessage) bool {
		tp := m.TopicPartition()
		if m.Offset < ends[tp] {
			return false
		}
		if _, found := late[tp]; !found {
			late[tp] = m.Offset
		}
		return true
	}), late
}

// stopAt keeps partitions at offsets, so that finishing the batch does not commit what was left out of it.
func stopAt(ctx context.Context, consumer *client.Consumer, offsets client.Offsets) error {
	for tp, offset := range offsets {
		consumer.Pause(tp)
		// A partition is not assigned any more if the group has just dropped this member.
		if err := consumer.Seek(ctx, client.FromOffset(offset), tp); err != nil && !errors.Is(err, client.ErrNotAssigned) {
			return err
		}
	}
	return nil
}

// leave commits the last records that were printed, which the loop has not finished, and closes the consumer.
func (f *consumeFlags) leave(ctx context.Context, consumer *client.Consumer, p *printer) (err error) {
	ctx, cancel := lingering(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if f.group != "" && len(p.tails) > 0 {
		var tails []client.Committable
		for _, m := range p.tails {
			tails = append(tails, m)
		}
		if err = consumer.Commit(ctx, tails...); errors.Is(err, client.ErrPartitionLost) {
			err = nil // A rebalance has committed them already.
		}
	}
	return cmp.Or(err, consumer.Close(ctx))
}
