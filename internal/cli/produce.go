package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/client"
)

// maxRecordBytes bounds a record whose topic would take a larger one, or does not tell.
const maxRecordBytes = 32 << 20

type produceFlags struct {
	key, separator string
	partition      int32
	compression    client.Compression
	exact          bool
}

func produceCommand() *cobra.Command {
	var f produceFlags
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Send each line of standard input to a topic",
		Long: `Send each line of standard input to a topic, as one record.

Lines keep their order within a partition. In a topic with several, give a key or a partition
to lines that must stay in order. The command ends once every record is stored, or at the
first failure, when it names the line and counts the records that were sent.`,
		Example: `  echo hello | klamm produce greetings
  klamm produce prices --key-separator = < prices.txt`,
		Args: needTopics(false),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if f.partition < 0 {
				return errors.New("--partition counts from 0")
			}
			return refuseEmpty(cmd, "key", "key-separator")
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.key, "key", "k", "", "give every record this `KEY`")
	flags.StringVarP(&f.separator, "key-separator", "K", "", "take each line's key from before the first `TEXT` in it")
	flags.Int32VarP(&f.partition, "partition", "p", 0, "send to partition `N`, not where the key belongs")
	flags.FuncP("compression", "z", "compress with `CODEC`: gzip, snappy, lz4, zstd or none (default none)", f.setCompression)
	flags.BoolVar(&f.exact, "exact", false, "keep a carriage return at the end of a line, and a byte-order mark")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator")
	cmd.RunE = addConnectFlags(cmd).run(f.produce)
	return cmd
}

func (f *produceFlags) setCompression(name string) error {
	for _, f.compression = range []client.Compression{client.NoCompression, client.Gzip, client.Snappy, client.LZ4, client.Zstd} {
		if f.compression.String() == name {
			return nil
		}
	}
	return errors.New("choose gzip, snappy, lz4, zstd or none")
}

func (f *produceFlags) produce(cmd *cobra.Command, s *session, args []string) error {
	ctx := cmd.Context()
	u := &upload{template: client.Record{Topic: args[0]}, separator: []byte(f.separator), maxBytes: maxRecordBytes}
	partitions, err := ensureTopic(cmd, s, args[0])
	if err != nil {
		return err
	}
	if cmd.Flag("partition").Changed {
		if err := checkPartition(args[0], f.partition, partitions); err != nil {
			return err
		}
		u.template.Partition = client.InPartition(f.partition)
	}
	if f.key != "" {
		u.template.Key = []byte(f.key)
	}
	if f.compression == client.NoCompression { // The topic's limit is on compressed bytes.
		u.maxBytes = recordLimit(ctx, s, args[0])
	}
	u.producer, err = client.NewProducer(client.ProducerConfig{
		Brokers: s.brokers, Connection: s.connection, Logger: s.logger, Compression: f.compression, MaxRequestBytes: u.maxBytes,
	})
	if err != nil {
		return err
	}
	defer warnOfOutages(cmd, func() client.NetworkStats { return u.producer.Stats().Network })()

	typed := isTerminal(cmd.InOrStdin())
	if typed {
		hint(cmd, "Type a record on each line, and Ctrl-D to end.")
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	u.stopReading = stop
	complete := u.send(reading, scanLines(reading, cmd.InOrStdin(), u.maxBytes, f.exact))
	closing, cancel := lingering(ctx)
	defer cancel()
	closeErr := u.producer.Close(closing)

	stats := u.producer.Stats()
	tally := fmt.Sprintf("sent %s to %q", plural(stats.RecordsSent, "record"), args[0])
	if stats.RecordsFailed > 1 {
		tally += fmt.Sprintf(", and %d failed", stats.RecordsFailed)
	}
	if err = cmp.Or(u.firstFailure(), closeErr); err == nil && !complete && !typed {
		err = errors.New("stopped before the end of the input")
	}
	if err != nil {
		return fmt.Errorf("%w; %s", err, tally)
	}
	hint(cmd, "%s", tally)
	return nil
}

// ensureTopic returns how many partitions a topic has, after letting the cluster create it if it will.
func ensureTopic(cmd *cobra.Command, s *session, topic string) (int, error) {
	info, err := s.admin.DescribeTopic(cmd.Context(), topic)
	if !errors.Is(err, client.ErrUnknownTopic) {
		return len(info.Partitions), err
	}
	asker, err := client.NewProducer(client.ProducerConfig{
		Brokers: s.brokers, Connection: s.connection, Logger: slog.New(slog.DiscardHandler), MaxBlock: s.timeout,
	})
	if err != nil {
		return 0, err
	}
	defer func() { _ = asker.Close(cmd.Context()) }() // It has sent no record.
	layout, err := asker.Partitions(cmd.Context(), topic)
	if errors.Is(err, client.ErrUnknownTopic) {
		return 0, fmt.Errorf(`topic %q does not exist, and the cluster did not create it; use "klamm topic create"`, topic)
	}
	if err == nil {
		hint(cmd, "created topic %q", topic)
	}
	return int(layout.Count()), err
}

func checkPartition(topic string, partition int32, partitions int) error {
	if partition < 0 || int(partition) >= partitions {
		return fmt.Errorf("--partition %d: topic %q has %s, counted from 0", partition, topic, plural(partitions, "partition"))
	}
	return nil
}

// recordLimit returns a topic's limit, so that a long line fails before those after it are sent.
// If the caller may not read it, the broker is left to refuse.
func recordLimit(ctx context.Context, s *session, topic string) int {
	configs, _ := s.admin.TopicConfigs(ctx, topic)
	if i := slices.IndexFunc(configs[topic], func(c client.Config) bool { return c.Name == "max.message.bytes" }); i >= 0 {
		if limit, err := strconv.Atoi(configs[topic][i].Value); err == nil {
			return max(1, min(limit, maxRecordBytes))
		}
	}
	return maxRecordBytes
}

// An upload sends lines, and knows which was the first to fail.
type upload struct {
	producer    *client.Producer
	template    client.Record
	separator   []byte
	maxBytes    int
	stopReading func()
	receipts    sync.Pool
	failed      atomic.Bool

	mu         sync.Mutex
	failedLine int64
	failure    error
}

// A receipt ties a record's outcome to its line. It is reused, because a closure would be
// allocated for every line.
type receipt struct {
	line     int64
	callback func(client.Metadata, error)
}

// send reports whether it came to the end of the lines.
func (u *upload) send(ctx context.Context, lines *bufio.Scanner) bool {
	line, r := int64(1), u.template
	// After an error the scanner yields what it has, which is part of a line.
	for ; lines.Scan() && lines.Err() == nil && !u.failed.Load(); line++ {
		if r.Value = lines.Bytes(); len(u.separator) > 0 {
			var found bool
			if r.Key, r.Value, found = bytes.Cut(r.Value, u.separator); !found {
				u.fail(line, fmt.Errorf("it has no %q to end its key", u.separator))
				return false
			}
		}
		u.producer.SendFunc(ctx, r, u.receipt(line).callback)
	}
	if err := lines.Err(); err != nil && ctx.Err() == nil {
		u.fail(line, err)
	}
	return lines.Err() == nil && !u.failed.Load()
}

func (u *upload) receipt(line int64) *receipt {
	if r, ok := u.receipts.Get().(*receipt); ok {
		r.line = line
		return r
	}
	r := &receipt{line: line}
	r.callback = func(_ client.Metadata, err error) {
		if err != nil {
			u.fail(r.line, err)
		}
		u.receipts.Put(r)
	}
	return r
}

func (u *upload) fail(line int64, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	// A record that fails because of another one is not the cause, even if it comes first.
	if u.failure == nil || isSideEffect(u.failure) && !isSideEffect(err) || line < u.failedLine && isSideEffect(err) == isSideEffect(u.failure) {
		u.failedLine, u.failure = line, err
	}
	u.failed.Store(true)
	u.stopReading()
}

func isSideEffect(err error) bool {
	return errors.Is(err, client.ErrSharedBatch) || errors.Is(err, context.Canceled)
}

func (u *upload) firstFailure() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	tooLong := errors.Is(u.failure, bufio.ErrTooLong) || errors.Is(u.failure, client.ErrMessageTooLarge)
	switch {
	case u.failure == nil:
		return nil
	case tooLong && u.maxBytes < maxRecordBytes:
		return fmt.Errorf("line %d is too long: the topic's max.message.bytes is %d, framing included", u.failedLine, u.maxBytes)
	case tooLong:
		return fmt.Errorf("line %d is too long: a record must fit in the topic's max.message.bytes, and in %d MiB", u.failedLine, maxRecordBytes>>20)
	case errors.Is(u.failure, context.Canceled):
		return fmt.Errorf("stopped at line %d", u.failedLine)
	}
	return fmt.Errorf("line %d: %w", u.failedLine, u.failure)
}
