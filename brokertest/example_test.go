package brokertest_test

import (
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/client"
)

// These are the examples of docs/brokertest.md. They are tests, because an Example has no *testing.T.

func TestGreeting(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Topic("greetings", 1))

	franz, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
	if err != nil {
		t.Fatal(err)
	}
	defer franz.Close()
	record := &kgo.Record{Topic: "greetings", Value: []byte("hello")}
	if err := franz.ProduceSync(t.Context(), record).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func TestOrdersOutliveTheirLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Nodes(3), brokertest.Topic("orders", 1))
		producer, err := client.NewProducer(client.ProducerConfig{
			Brokers:    cluster.Addrs(),
			Connection: client.Connection{Dial: cluster.Dial},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer producer.Close(t.Context())
		send := func(wantOffset int64) {
			stored, err := producer.Send(t.Context(), client.Record{Topic: "orders"}).Wait(t.Context())
			if err != nil || stored.Offset != wantOffset {
				t.Fatalf("stored at %d with error %v, want offset %d", stored.Offset, err, wantOffset)
			}
		}

		send(0)
		leader := cluster.Leader("orders", 0)
		cluster.CutPower(leader)
		send(1) // The wait for timeouts costs no real time.
		cluster.Restart(leader)
		cluster.WaitHealthy()

		// The broker stores the record, but says that it timed out. The retry must not store it again.
		fault := cluster.Inject(brokertest.Fault{API: "Produce", Code: kerr.RequestTimedOut.Code, Done: true})
		send(2)
		send(3)
		if fault.Hits() != 1 {
			t.Error("no request met the fault")
		}
	})
}

func TestAliceLogsIn(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Nodes(3),
		brokertest.Setting("listener.security.protocol.map", "CLIENTS:SASL_PLAINTEXT"),
		brokertest.Setting("sasl.enabled.mechanisms", "SCRAM-SHA-512"),
		brokertest.Setting("sasl.scram.initial.users", "alice=her password"),
	)
	cluster.CreateTopic(topic, brokertest.TopicConfig{})
	connect(t, cluster, client.Connection{SASL: client.SCRAMSHA512("alice", "her password")}).produce(1)
}
