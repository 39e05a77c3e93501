package interop

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/interop/clients"
)

// begin writes values to partition 0 in a transaction, and returns the function that ends it.
func (b *broker) begin(t *testing.T, name string, values ...string) func(kgo.TransactionEndTry) {
	t.Helper()
	producer, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.TransactionalID(name+"-source"),
		kgo.TransactionTimeout(10*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, err)
	t.Cleanup(producer.Close)
	must(t, producer.BeginTransaction())
	for _, value := range values {
		must(t, producer.ProduceSync(bounded(t), &kgo.Record{Topic: name, Value: []byte(value)}).FirstErr())
	}
	return func(end kgo.TransactionEndTry) {
		t.Helper()
		must(t, producer.EndTransaction(bounded(t), end))
	}
}

// values returns the values in a topic of one partition, up to an offset.
func (b *broker) values(t *testing.T, name string, level kgo.IsolationLevel, end int64) (values []string) {
	t.Helper()
	reader, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.ConsumeTopics(name), kgo.FetchIsolationLevel(level), kgo.KeepControlRecords())
	must(t, err)
	defer reader.Close()
	for next := int64(0); next < end; {
		fetches := reader.PollFetches(bounded(t))
		must(t, fetches.Err())
		for _, r := range fetches.Records() {
			if next = r.Offset + 1; !r.Attrs.IsControl() {
				values = append(values, string(r.Value))
			}
		}
	}
	return values
}

func TestTransactionsCopyEachRecordOnce(t *testing.T) {
	t.Parallel()
	b := startBrokerWith(t, briskGroups)
	eachThatIs(t, b, func(t *testing.T, name string, client clients.Copier) {
		b.copyOnce(t, name, client)
		if versatile, ok := client.(clients.Versatile); ok {
			b.copyOnce(t, name+"-consumer", versatile.Using(clients.Consumer).(clients.Copier))
		}
	})
}

func (b *broker) copyOnce(t *testing.T, from string, client clients.Copier) {
	t.Helper()
	to, want := from+"-copy", []string{"a", "b", "c"}
	b.createTopic(t, from, 1)
	b.createTopic(t, to, 1)
	b.begin(t, from, want[:2]...)(kgo.TryCommit)
	b.begin(t, from, "aborted")(kgo.TryAbort)
	b.begin(t, from, want[2:]...)(kgo.TryCommit)
	const pastLastRecord = 6

	refusal, err := client.Copy(bounded(t), from, to, len(want))
	must(t, err)
	if !regexp.MustCompile("(?i)fence|epoch").MatchString(refusal) {
		t.Errorf("the commit of a fenced producer gave %q", refusal)
	}
	end := int64(3 * (len(want) + 1))
	must(t, equal("committed values", fmt.Sprint(b.values(t, to, kgo.ReadCommitted(), end)), fmt.Sprint(want)))
	must(t, equal("all values", fmt.Sprint(b.values(t, to, kgo.ReadUncommitted(), end)), fmt.Sprint(slices.Repeat(want, 3))))
	eventually(t, func() error {
		offsets, err := b.admin.FetchOffsets(bounded(t), from)
		got := offsets[from][0].At // Some clients commit past the last marker.
		return errors.Join(err, equal("the group's offset", min(got, pastLastRecord), pastLastRecord))
	})
}
