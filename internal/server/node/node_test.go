package node_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/server/node"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func wantValues(t *testing.T, m *nodetest.Machine, topic string, partition int32, want ...string) {
	t.Helper()
	if got := m.Values(topic, partition); !slices.Equal(got, want) {
		t.Fatalf("%s-%d holds %q, want %q", topic, partition, got, want)
	}
}

func mustStop(t *testing.T, m *nodetest.Machine) {
	t.Helper()
	if err := m.Stop(); err != nil {
		t.Fatal(err)
	}
}

func TestAcknowledgedRecordsSurviveEveryKindOfStop(t *testing.T) {
	for name, stop := range map[string]func(*testing.T, *nodetest.Machine){
		"close":      mustStop,
		"kill":       func(_ *testing.T, m *nodetest.Machine) { m.Kill() },
		"power loss": func(_ *testing.T, m *nodetest.Machine) { m.Crash(1) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := nodetest.Start(t, nil)
				m.CreateTopic("orders", 2, nil)
				m.Produce("orders", 1, "a", "b")
				wantValues(t, m, "orders", 1, "a", "b")

				stop(t, m)
				m.MustBoot()
				wantValues(t, m, "orders", 1, "a", "b")
				m.Produce("orders", 1, "c")
				wantValues(t, m, "orders", 0)
				records := m.Records("orders", 1)
				if len(records) != 3 || records[2].Offset != 2 || records[2].LeaderEpoch != records[1].LeaderEpoch+1 {
					t.Errorf("got %+v, want the third record at offset 2 in the next leader epoch", records)
				}
				if records[2].ProducerID == records[1].ProducerID {
					t.Errorf("producer id %d was given out before and after the restart", records[2].ProducerID)
				}
			})
		})
	}
}

func TestClientsCarryOnThroughPowerLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("orders", 1, nil)
		producer := m.Client()
		consumer := m.Client(kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("shipping"))
		var sent, got []string
		for round := range uint64(5) {
			for range 20 {
				sent = append(sent, fmt.Sprint(len(sent)))
				producer.Produce(t.Context(), &kgo.Record{Topic: "orders", Value: []byte(sent[len(sent)-1])}, func(r *kgo.Record, err error) {
					if err != nil {
						t.Errorf("record %s: %v", r.Value, err)
					}
				})
			}
			m.Crash(round)
			m.MustBoot()
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			for len(got) < len(sent) && ctx.Err() == nil {
				consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
			}
			cancel()
			if err := consumer.CommitUncommittedOffsets(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if !slices.Equal(got, sent) {
			t.Errorf("consumed %q, want each of %d records once and in order", got, len(sent))
		}
	})
}

func TestRecreatedTopicHasNoneOfTheOldRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("orders", 1, nil)
		m.Produce("orders", 0, "old")
		if _, err := kadm.NewClient(m.Client()).DeleteTopic(t.Context(), "orders"); err != nil {
			t.Fatal(err)
		}
		m.CreateTopic("orders", 1, nil)
		m.Produce("orders", 0, "new")
		m.Crash(1)
		m.MustBoot()
		wantValues(t, m, "orders", 0, "new")
	})
}

func TestLostMetadataStopsTheStartAndDeletesNothing(t *testing.T) {
	testLostMetadata(t, nil)
	testLostMetadata(t, map[string]string{"controller.quorum.bootstrap.servers": nodetest.Addr}) // Itself, by another name.
}

func testLostMetadata(t *testing.T, settings map[string]string) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, settings)
		stale := m.Disk
		m.Kill()
		stale = stale.Kill()
		m.MustBoot()
		m.CreateTopic("orders", 1, nil)
		m.Produce("orders", 0, "a")
		mustStop(t, m)
		good := memfs.New()
		copyMetadata(t, good, m.Disk)
		copyMetadata(t, m.Disk, stale)
		// Trying again and again must not let the stale log catch up with the data.
		for range 10 {
			if err := m.Boot(); !errors.Is(err, replica.ErrMetadataLost) {
				t.Fatalf("Boot returned %v, want ErrMetadataLost", err)
			}
		}
		copyMetadata(t, m.Disk, good)
		m.MustBoot()
		wantValues(t, m, "orders", 0, "a")
	})
}

func copyMetadata(t *testing.T, to, from vfs.FS) {
	t.Helper()
	const dir = nodetest.DataDir + "/raft"
	names, err := from.List(dir)
	err = errors.Join(err, vfs.RemoveAll(to, dir), vfs.MkdirAll(to, dir))
	for _, name := range names {
		data, readErr := vfs.ReadFile(from, dir+"/"+name)
		err = errors.Join(err, readErr, vfs.ReplaceFile(to, dir+"/"+name, data))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestFailedSyncStopsTheNodeAndAcknowledgesNothing(t *testing.T) {
	for name, change := range map[string]func(context.Context, *kgo.Client) error{
		"records": func(ctx context.Context, c *kgo.Client) error {
			return c.ProduceSync(ctx, &kgo.Record{Topic: "orders"}).FirstErr()
		},
		"metadata": func(ctx context.Context, c *kgo.Client) error {
			_, err := kadm.NewClient(c).CreateTopic(ctx, 1, 1, nil, "other")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := nodetest.Start(t, nil)
				m.CreateTopic("orders", 1, nil)
				m.Produce("orders", 0, "a")
				synctest.Wait()
				m.Disk.SetHook(func(op memfs.Op) error {
					if op.Kind == memfs.OpSync {
						return syscall.EIO
					}
					return nil
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				if change(ctx, m.Client(kgo.DisableIdempotentWrite())) == nil {
					t.Error("the change was acknowledged")
				}
				<-m.Node.Done()
				if err := m.Node.Err(); !errors.Is(err, syscall.EIO) || !errors.Is(m.Stop(), syscall.EIO) {
					t.Errorf("Err returned %v, want EIO from both it and Close", err)
				}
			})
		})
	}
}

func TestStartThatFailsAtAnyDiskCallLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("orders", 1, nil)
		m.Produce("orders", 0, "a")
		m.Kill()
		killed := m.Disk
		for failAt := int64(1); ; failAt++ {
			m.Disk = killed.Kill()
			var calls atomic.Int64
			m.Disk.SetHook(func(op memfs.Op) error {
				if calls.Add(1) == failAt && op.Kind != memfs.OpRead { // A log that cannot be read counts as damaged.
					return syscall.EIO
				}
				return nil
			})
			err := m.Boot()
			m.Disk.SetHook(nil)
			if calls.Load() < failAt {
				break
			}
			if err == nil {
				_ = m.Stop()
			}
			m.MustBoot() // Which needs the port and the lock.
			wantValues(t, m, "orders", 0, "a")
			mustStop(t, m)
		}
	})
}

func TestStartGivesUpWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.New(t, nil)
		ctx, cancel := context.WithCancel(t.Context())
		m.Disk.SetHook(func(memfs.Op) error { cancel(); return nil })
		m.Options.FS = m.Disk
		if _, err := node.Start(ctx, m.Options); !errors.Is(err, context.Canceled) {
			t.Fatalf("Start returned %v, want context.Canceled", err)
		}
		m.MustBoot()
	})
}

func TestNothingIsServedBeforeTheRegistrationIsSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		mustStop(t, m)
		m.Disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync && strings.Contains(op.Path, "raft") {
				time.Sleep(time.Minute)
			}
			return nil
		})
		booted := make(chan error)
		go func() { booted <- m.Boot() }()
		synctest.Wait()
		start := time.Now()
		nodetest.Ask[*kmsg.ApiVersionsResponse](m.Dial(), kmsg.NewPtrApiVersionsRequest())
		if waited, err := time.Since(start), <-booted; err != nil || waited < time.Minute {
			t.Errorf("an early client was answered after %v, and Boot returned %v", waited, err)
		}
	})
}

func TestCloseDoesNotWaitForAParkedFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("orders", 1, nil)
		m.Client(kgo.ConsumeTopics("orders"), kgo.FetchMaxWait(time.Hour))
		time.Sleep(time.Second)
		start, n := time.Now(), m.Node
		mustStop(t, m)
		if waited := time.Since(start); waited > 0 || n.Close() != nil || n.Err() != nil {
			t.Errorf("Close took %v and left the error %v", waited, n.Err())
		}
	})
}

func TestListening(t *testing.T) {
	noIPv6 := func(address string) error {
		if strings.HasPrefix(address, "[") {
			return syscall.EADDRNOTAVAIL
		}
		return nil
	}
	for name, tt := range map[string]struct {
		listeners string
		taken     string
		refuse    func(address string) error
		want      string // The addresses, with the first port for P, or what the error names.
		fails     bool
	}{
		"the default":     {want: "[127.0.0.1:9092 [::1]:9092]"},
		"a free port":     {listeners: "PLAINTEXT://localhost:0", want: "[127.0.0.1:P [::1]:P]"},
		"one address":     {listeners: "PLAINTEXT://127.0.0.1:7", want: "[127.0.0.1:7]"},
		"without IPv6":    {refuse: noIPv6, want: "[127.0.0.1:9092]"},
		"taken on IPv4":   {taken: "127.0.0.1:9092", want: "127.0.0.1:9092", fails: true},
		"taken on IPv6":   {taken: "[::1]:9092", want: "[::1]:9092", fails: true},
		"second is taken": {listeners: "PLAINTEXT://localhost:9092,B://127.0.0.1:7", taken: "127.0.0.1:7", want: "127.0.0.1:7", fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				settings := map[string]string{"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,B:PLAINTEXT"}
				if tt.listeners != "" {
					settings["listeners"] = tt.listeners
				}
				m := nodetest.New(t, settings)
				if tt.refuse != nil {
					refuseToListen(m, tt.refuse)
				}
				var other net.Listener
				if tt.taken != "" {
					other, _ = m.Net.Listen("tcp", tt.taken)
				}
				err := m.Boot()
				if tt.fails {
					if _, statErr := m.Disk.Stat(nodetest.DataDir); statErr == nil || !strings.Contains(fmt.Sprint(err), tt.want) {
						t.Fatalf("Boot returned %v, want an error that names %s, and no data folder", err, tt.want)
					}
					other.Close()
					m.MustBoot()
					return
				}
				if err != nil {
					t.Fatal(err)
				}
				want := strings.ReplaceAll(tt.want, "P", fmt.Sprint(m.Node.Addrs()[0].(*net.TCPAddr).Port))
				if got := fmt.Sprint(m.Node.Addrs()); got != want {
					t.Errorf("listening on %s, want %s", got, want)
				}
			})
		})
	}
}

func TestFreePortIsOneThatBothLoopbacksHave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.New(t, map[string]string{"listeners": "PLAINTEXT://localhost:0"})
		var taken string
		refuseToListen(m, func(address string) error {
			if taken == "" && strings.HasPrefix(address, "[") {
				taken = address
				return syscall.EADDRINUSE
			}
			return nil
		})
		m.MustBoot()
		addrs := m.Node.Addrs()
		if len(addrs) != 2 || addrs[0].(*net.TCPAddr).Port != addrs[1].(*net.TCPAddr).Port {
			t.Errorf("listening on %v after %s was taken, want one port on both addresses", addrs, taken)
		}
	})
}

func refuseToListen(m *nodetest.Machine, refuse func(address string) error) {
	m.Options.Listen = func(network, address string) (net.Listener, error) {
		if err := refuse(address); err != nil {
			return nil, err
		}
		return m.Net.Listen(network, address)
	}
}
