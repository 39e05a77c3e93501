package brokertest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/client"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const topic = "orders"

// fixture is a cluster with a topic of one partition, and clients.
type fixture struct {
	*brokertest.Cluster
	t        *testing.T
	admin    *client.Admin
	producer *client.Producer
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func start(t *testing.T, options ...brokertest.Option) fixture {
	return connect(t, brokertest.Start(t, append(options, brokertest.Topic(topic, 1))...), client.Connection{})
}

func connect(t *testing.T, c *brokertest.Cluster, connection client.Connection) fixture {
	connection.Dial = c.Dial
	f := fixture{
		Cluster: c, t: t,
		admin:    must(client.NewAdmin(client.AdminConfig{Brokers: c.Addrs(), Connection: connection})),
		producer: must(client.NewProducer(client.ProducerConfig{Brokers: c.Addrs(), Connection: connection, Logger: slog.New(slog.DiscardHandler)})),
	}
	t.Cleanup(func() {
		f.admin.Close()
		_ = f.producer.Close(t.Context())
	})
	return f
}

func inBubble(t *testing.T, test func(fixture), options ...brokertest.Option) {
	synctest.Test(t, func(t *testing.T) { test(start(t, options...)) })
}

func (f fixture) send(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(f.t.Context(), limit)
	defer cancel()
	_, err := f.producer.Send(ctx, client.Record{Topic: topic, Value: []byte("tea")}).Wait(ctx)
	return err
}

func (f fixture) produce(records int) {
	f.t.Helper()
	for range records {
		if err := f.send(time.Minute); err != nil {
			f.t.Fatal(err)
		}
	}
}

func (f fixture) wantEnd(want int64) {
	f.t.Helper()
	if ends, err := f.admin.EndOffsets(f.t.Context(), topic); err != nil || ends[client.TopicPartition{Topic: topic}] != want {
		f.t.Errorf("the topic ends at %v with error %v, want %d", ends, err, want)
	}
}

func TestEachFaultMovesTheLeaderAndLosesNothing(t *testing.T) {
	type cluster = *brokertest.Cluster
	restart := func(c cluster, node int32) { c.Restart(node) }
	heal := func(c cluster, _ int32) { c.Heal() }
	for name, test := range map[string]struct {
		strike, mend func(cluster, int32)
		silent       bool // So the cluster must wait for a timeout.
	}{
		"stop":    {func(c cluster, node int32) { c.Stop(node) }, restart, false},
		"kill":    {func(c cluster, node int32) { c.Kill(node) }, restart, false},
		"wipe":    {cluster.Wipe, restart, false},
		"power":   {func(c cluster, node int32) { c.CutPower(node) }, restart, true},
		"pause":   {cluster.Pause, cluster.Resume, true},
		"isolate": {cluster.Isolate, heal, true},
		"mute": {func(c cluster, node int32) {
			c.CutOneWay(node, node%3+1)
			c.CutOneWay(node, (node+1)%3+1)
		}, heal, true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				f.produce(1)
				old, began := f.Leader(topic, 0), time.Now()
				test.strike(f.Cluster, old)
				for f.Leader(topic, 0) == old && time.Since(began) < time.Minute {
					time.Sleep(10 * time.Millisecond)
				}
				if took := time.Since(began); took >= time.Minute || test.silent != (took > time.Second) {
					f.t.Errorf("the leader moved after %v", took)
				}
				if inSync := f.InSync(topic, 0); slices.Contains(inSync, old) {
					f.t.Errorf("%v are in sync without node %d", inSync, old)
				}
				f.produce(1)
				test.mend(f.Cluster, old)
				f.WaitHealthy()
				f.wantEnd(2)
			}, brokertest.Nodes(3))
		})
	}
}

func TestClusterOnLoopbackKeepsItsAddressesThroughABlackout(t *testing.T) {
	f := start(t, brokertest.Nodes(3))
	f.produce(1)
	f.CutPower(f.Nodes()...)
	f.Restart(f.Nodes()...)
	f.produce(1)
	f.Kill(f.Leader(topic, 0))
	f.produce(1)
	f.wantEnd(3)
}

func TestOptionsShapeTheCluster(t *testing.T) {
	inBubble(t, func(f fixture) {
		added := f.AddNode()
		f.WaitHealthy()
		var brokers []string
		for _, b := range must(f.admin.DescribeCluster(f.t.Context())).Brokers {
			brokers = append(brokers, fmt.Sprint(b.ID, b.Rack))
		}
		if got := fmt.Sprint(brokers, f.Nodes(), f.Controller()); got != "[1a 2b 3a] [1 2 3 1001] 1001" {
			f.t.Errorf("the brokers, the nodes and the controller are %s", got)
		}
		f.CreateTopic("placed", brokertest.TopicConfig{Replicas: [][]int32{{added, 1}}})
		f.CreateTopic("default", brokertest.TopicConfig{})
		if f.Leader("placed", 0) != added || len(must(f.admin.DescribeTopic(f.t.Context(), "default")).Partitions) != 7 {
			f.t.Error("a topic is not as it was asked for")
		}
		coordinator := f.Coordinator("billing")
		resp := must(f.admin.Request(f.t.Context(), &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"billing"}}))
		if found := resp.(*kmsg.FindCoordinatorResponse).Coordinators[0]; found.NodeID != coordinator ||
			fmt.Sprint(found.Host, ":", found.Port) != f.Addr(coordinator) {
			f.t.Errorf("the coordinator is %d, but a client finds %+v", coordinator, found)
		}
	}, brokertest.Nodes(2), brokertest.Controllers(1), brokertest.Racks("a", "b"), brokertest.Setting("num.partitions", "7"))
}

func TestOneNodeGrows(t *testing.T) {
	inBubble(t, func(f fixture) {
		f.produce(1)
		f.AddNode()
		f.AddNode()
		for f.WaitHealthy(); len(f.InSync(topic, 0)) < 3; {
			time.Sleep(time.Second)
		}
		f.Wipe(1)
		f.Restart(1)
		f.WaitHealthy()
		f.wantEnd(1)
	})
}

func TestSlowAndBrokenThingsHoldAWriteUp(t *testing.T) {
	type cluster = *brokertest.Cluster
	for name, test := range map[string]struct{ strike, mend func(cluster) }{
		"slow disk": {func(c cluster) { c.SlowDisk(1, 2*time.Second) }, func(c cluster) { c.SlowDisk(1, 0) }},
		"full disk": {func(c cluster) { c.FillDisk(1) }, func(c cluster) { c.FreeDisk(1) }},
		"slow link": {func(c cluster) { c.Delay(1, brokertest.Clients, time.Second) }, func(c cluster) { c.Delay(1, brokertest.Clients, 0) }},
		"cut link": {func(c cluster) { c.Cut(brokertest.Clients, 1) }, func(c cluster) {
			c.Disconnect(1, brokertest.Clients)
			c.Heal()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				test.strike(f.Cluster)
				if err := f.send(time.Second); !errors.Is(err, context.DeadlineExceeded) {
					f.t.Errorf("a write gave %v", err)
				}
				test.mend(f.Cluster)
				f.produce(1)
			})
		})
	}
}

func TestLoneNodeNoticesDamage(t *testing.T) {
	for name, damage := range map[string]func(fixture){
		"a bit of the journal":  func(f fixture) { f.Kill(1); f.FlipBit(1, brokertest.Journal()) },
		"a bit of the Raft log": func(f fixture) { f.FlipBit(1, brokertest.RaftLog()) },
		"a short Raft log":      func(f fixture) { f.Stop(1); f.Truncate(1, brokertest.RaftLog()) },
		"a short segment":       func(f fixture) { f.Stop(1); f.Truncate(1, brokertest.Segment(topic, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				f.produce(5)
				damage(f)
				f.Restart(1)
				if err := f.send(5 * time.Second); err == nil || (f.Err(1) == nil) != strings.Contains(name, "segment") {
					f.t.Errorf("a write gave %v, and the node %v", err, f.Err(1))
				}
			})
		})
	}
}

func TestInjectedFaultIsDoneOrNotAsAsked(t *testing.T) {
	for _, fault := range []brokertest.Fault{{}, {Done: true}, {Code: kerr.InvalidRecord.Code}, {Code: kerr.InvalidRecord.Code, Done: true}} {
		t.Run(fmt.Sprintf("%+v", fault), func(t *testing.T) {
			inBubble(t, func(f fixture) {
				once := must(client.NewProducer(client.ProducerConfig{Brokers: f.Addrs(), Connection: client.Connection{Dial: f.Dial}, Retries: client.Off}))
				defer once.Close(f.t.Context())
				f.producer = once
				f.produce(1)
				fault.API = "Produce"
				injection := f.Inject(fault)
				want := kerr.ErrorForCode(fault.Code)
				if want == nil {
					want = client.ErrOutcomeUnknown
				}
				if err := f.send(time.Minute); !errors.Is(err, want) {
					f.t.Errorf("a write gave %v, want %v", err, want)
				}
				f.produce(1)
				if f.wantEnd(map[bool]int64{false: 2, true: 3}[fault.Done]); injection.Hits() != 1 {
					f.t.Errorf("%d requests met the fault", injection.Hits())
				}
			})
		})
	}
}

func TestInjectedCodeReachesTheCallerOfEachAPI(t *testing.T) {
	inBubble(t, func(f fixture) {
		ctx, offsets := f.t.Context(), client.Offsets{{Topic: topic}: 0}
		errOf := func(_ any, err error) error { return err }
		if err := f.admin.SetOffsets(ctx, "g", offsets); err != nil {
			f.t.Fatal(err)
		}
		for api, call := range map[string]func() error{
			"Metadata":        func() error { return errOf(f.admin.DescribeTopic(ctx, topic)) },
			"CreateTopics":    func() error { return f.admin.CreateTopics(ctx, client.TopicSpec{Name: "new"}) },
			"DeleteTopics":    func() error { return f.admin.DeleteTopics(ctx, topic) },
			"ListOffsets":     func() error { return errOf(f.admin.EndOffsets(ctx, topic)) },
			"DeleteRecords":   func() error { return errOf(f.admin.Trim(ctx, offsets)) },
			"DescribeConfigs": func() error { return errOf(f.admin.TopicConfigs(ctx, topic)) },
			"FindCoordinator": func() error { return errOf(f.admin.CommittedOffsets(ctx, "other")) },
			"OffsetCommit":    func() error { return f.admin.SetOffsets(ctx, "g", offsets) },
			"OffsetFetch":     func() error { return errOf(f.admin.CommittedOffsets(ctx, "g")) },
			"DescribeGroups":  func() error { return errOf(f.admin.DescribeGroup(ctx, "g")) },
			"DeleteGroups":    func() error { return f.admin.DeleteGroups(ctx, "g") },
		} {
			injection := f.Inject(brokertest.Fault{API: api, Code: kerr.PolicyViolation.Code, Times: brokertest.Always, Node: 1})
			if err := call(); !errors.Is(err, kerr.PolicyViolation) {
				f.t.Errorf("%s gave %v", api, err)
			}
			injection.Remove()
		}
	})
}

func TestInjectedCodeReachesAFetchInASession(t *testing.T) {
	inBubble(t, func(f fixture) {
		f.produce(1)
		consumer := must(kgo.NewClient(kgo.SeedBrokers(f.Addrs()...), kgo.Dialer(f.Dial), kgo.ConsumeTopics(topic)))
		defer consumer.Close()
		ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
		defer cancel()
		consumer.PollFetches(ctx)
		time.Sleep(10 * time.Second)
		f.Inject(brokertest.Fault{API: "Fetch", Code: kerr.TopicAuthorizationFailed.Code})
		if err := consumer.PollFetches(ctx).Err(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			f.t.Errorf("a poll gave %v", err)
		}
	})
}

// spy is a test that records its own failure.
type spy struct {
	testing.TB
	output   strings.Builder
	failed   bool
	cleanups []func()
}

func (s *spy) Failed() bool                    { return s.failed }
func (s *spy) Cleanup(f func())                { s.cleanups = append(s.cleanups, f) }
func (s *spy) Logf(format string, args ...any) { fmt.Fprintf(&s.output, format, args...) }
func (s *spy) Fatal(args ...any)               { s.Fatalf("%s", fmt.Sprint(args...)) }

func (s *spy) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed = true
	runtime.Goexit()
}

func outputOf(t *testing.T, test func(testing.TB)) string {
	s := &spy{TB: t}
	synctest.Test(t, func(*testing.T) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			test(s)
		}()
		<-done
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	})
	return s.output.String()
}

func TestMisuseFailsTheTestWithTheReasonAndTheLog(t *testing.T) {
	for want, misuse := range map[string]func(testing.TB){
		"there is no node 2":       func(t testing.TB) { brokertest.Start(t).Kill(2) },
		"no node was named":        func(t testing.TB) { brokertest.Start(t).CutPower() },
		"both are 1":               func(t testing.TB) { brokertest.Start(t).Cut(1, 1) },
		`there is no API "Send"`:   func(t testing.TB) { brokertest.Start(t).Inject(brokertest.Fault{API: "Send"}) },
		`partition 0 of topic "x"`: func(t testing.TB) { brokertest.Start(t).Leader("x", 0) },
		"has enough data yet":      func(t testing.TB) { brokertest.Start(t).FlipBit(1, brokertest.Segment("x", 0)) },
		`chooses "node.id"`:        func(t testing.TB) { brokertest.Start(t, brokertest.Setting("node.id", "7")) },
		"num.partitons":            func(t testing.TB) { brokertest.Start(t, brokertest.Setting("num.partitons", "7")) },
		"node 1 is down": func(t testing.TB) {
			cluster := brokertest.Start(t)
			cluster.Kill(1)
			cluster.WaitHealthy()
		},
	} {
		if got := outputOf(t, misuse); !strings.Contains(got, want) || !strings.Contains(got, "the cluster's log") {
			t.Errorf("the output lacks %q or the log:\n%s", want, got)
		}
	}
	if got := outputOf(t, func(t testing.TB) { brokertest.Start(t) }); got != "" {
		t.Errorf("a test that passes shows:\n%s", got)
	}
}

func BenchmarkStart(b *testing.B) {
	for _, nodes := range []int{1, 3} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			for b.Loop() {
				s := &spy{TB: b}
				brokertest.Start(s, brokertest.Nodes(nodes), brokertest.Topic(topic, 1))
				s.cleanups[0]()
			}
		})
	}
}
