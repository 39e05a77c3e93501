package client_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

var soonIdle = client.Connection{MetadataMaxAge: 5 * time.Second, MetadataMaxIdle: 5 * time.Second}

// outlastIdleTopics lets a producer with soonIdle forget all that it may.
func outlastIdleTopics() {
	producerPause(30 * time.Second)
	runtime.GC()
}

func TestProducerForgetsIdleTopicsAndLosesNoRecordWhenItComesBack(t *testing.T) {
	const topics = 20
	producerOnNode(t, 1, client.ProducerConfig{Connection: soonIdle}, func(t *testing.T, r *producerRig) {
		sendToEach := func(value string) {
			for i := range topics {
				r.stored(r.Send(t.Context(), client.Record{Topic: fmt.Sprint("t", i), Value: []byte(value)}))
			}
		}
		for i := range topics {
			r.machine.CreateTopic(fmt.Sprint("t", i), 1, nil)
		}
		sendToEach("a")
		held := r.to(0, "a") // It keeps its topic's queues alive.
		r.stored(held)
		outlastIdleTopics()

		var sequences []int32
		r.onProduce(func(_ int, c *clienttest.Call) { sequences = append(sequences, producedBatches(c)[0].BaseSequence()) })
		r.stored(r.to(0, "b"))
		sendToEach("b")
		r.stored(held)
		// The last few may live on in lists that the Sender reuses.
		if sequences[0] != 1 || slices.Max(sequences[1:topics/2]) != 0 {
			t.Errorf("the sequences are %v; want the held topic to go on, and the others to begin anew", sequences)
		}
		r.wantValues(0, "a", "b")
		for i := range topics {
			if got := r.values(fmt.Sprint("t", i), 0); !slices.Equal(got, []string{"a", "b"}) {
				t.Errorf("topic %d has %q", i, got)
			}
		}
	})
}

// dawdler keeps the send of a record with a key waiting, when it has found its topic and not yet joined a batch.
type dawdler struct{ meanwhile func() }

func (d *dawdler) Partition(r client.Record, _ client.TopicLayout) (client.Partition, error) {
	if r.Key != nil {
		d.meanwhile()
	}
	return client.Partition{}, nil
}

func TestSendThatOutlastsItsTopicMakesNoLaterRecordADuplicate(t *testing.T) {
	slow := new(dawdler)
	producerOnNode(t, 1, client.ProducerConfig{Connection: soonIdle, Partitioner: slow}, func(t *testing.T, r *producerRig) {
		r.machine.CreateTopic("busy", 1, nil) // It stays in use, so that only "t" can move the epoch.
		slow.meanwhile = func() {
			for range 30 {
				r.stored(r.Send(t.Context(), client.Record{Topic: "busy"}))
				producerPause(time.Second)
			}
			runtime.GC()
		}
		r.stored(r.Send(t.Context(), client.Record{Topic: "t", Key: []byte("k"), Value: []byte("a")}))
		slow.meanwhile()
		r.stored(r.to(0, "b"))
		r.wantValues(0, "a", "b")
	})
}

func TestTransactionsKeepTheSequencesOfAnIdleTopicWhileTheirEpochLasts(t *testing.T) {
	transactionTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.CreateTopic("other", 1, nil)
		p := w.producerWith(client.ProducerConfig{TransactionalID: "p", TransactionTimeout: 10 * time.Minute, Connection: soonIdle})
		goElsewhere := func(tx *client.Transaction) *client.Transaction {
			for range 5 {
				_, err := tx.Send(t.Context(), client.Record{Topic: "other"}).Wait(t.Context())
				consumerMust(t, err)
			}
			outlastIdleTopics()
			return tx
		}
		tx := goElsewhere(w.begin(p, "a"))
		w.send(tx, 0, "b")
		consumerMust(t, tx.Commit(t.Context()))
		consumerMust(t, goElsewhere(w.begin(p)).Commit(t.Context()))
		w.commit(p, "c")
		w.wantVisible("a b c")
	})
}
