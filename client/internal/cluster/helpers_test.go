package cluster_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
)

// world is a client's view of three scripted brokers, which have topic "t" with three partitions.
type world struct {
	*testing.T
	*cluster.Cluster
	net     *memnet.Network
	brokers *clienttest.Cluster
}

// inBubble gives the client broker 0 as its one bootstrap address.
func inBubble(t *testing.T, cfg cluster.Config, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, net: memnet.New()}
		w.brokers = clienttest.NewCluster(t, w.net, 3)
		w.brokers.SetTopic("t", 3)
		cfg.Bootstrap, cfg.Transport.Dial, cfg.Transport.Logger = w.brokers.Addrs[:1], w.net.Dial, slog.New(slog.DiscardHandler)
		w.Cluster = cluster.New(cfg)
		defer w.Close()
		test(w)
	})
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), d)
	w.Cleanup(cancel)
	return ctx
}

// fresh returns a topic from a new refresh.
func (w *world) fresh(topic string) *cluster.Topic {
	w.Helper()
	s, err := w.Update(w.within(time.Minute), topic)
	if err != nil {
		w.Fatal(err)
	}
	return s.Topic(topic)
}

func (w *world) on(key kmsg.Key, hook func(*clienttest.Call)) {
	w.brokers.Intercept(func(c *clienttest.Call) {
		if c.Key == key {
			hook(c)
		}
	})
}

func (w *world) editMetadata(edit func(*kmsg.MetadataResponse)) {
	w.on(kmsg.Metadata, func(c *clienttest.Call) { edit(c.Serve().(*kmsg.MetadataResponse)) })
}

func (w *world) refreshes() int {
	synctest.Wait()
	return w.brokers.Count(kmsg.Metadata)
}

func (w *world) lastRequest() *kmsg.MetadataRequest {
	synctest.Wait()
	calls := w.brokers.Calls(kmsg.Metadata)
	return calls[len(calls)-1].Request.(*kmsg.MetadataRequest)
}

func (w *world) wantLeader(partition, leader, epoch int32) {
	w.Helper()
	if node, gotEpoch, ok := w.Snapshot().Leader("t", partition); !ok || node.ID != leader || gotEpoch != epoch {
		w.Fatalf("partition %d is led by %v in epoch %d (%v), want %d in epoch %d", partition, node, gotEpoch, ok, leader, epoch)
	}
}
