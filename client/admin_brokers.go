package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// ListBrokers returns every registered broker in order of ID, including those that are fenced.
// Kafka before 4.0 leaves the fenced ones out.
func (a *Admin) ListBrokers(ctx context.Context) ([]BrokerInfo, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeFencedBrokers = true
	resp, err := a.describeCluster(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("list brokers: %w", err)
	}
	brokers := make([]BrokerInfo, len(resp.Brokers))
	for i, b := range resp.Brokers {
		brokers[i] = BrokerInfo{ID: b.NodeID, Address: hostPort(b.Host, b.Port), Rack: orEmpty(b.Rack), Fenced: b.IsFenced}
	}
	slices.SortFunc(brokers, func(x, y BrokerInfo) int { return cmp.Compare(x.ID, y.ID) })
	return brokers, nil
}

// UnregisterBroker makes the cluster forget a broker that has gone for good. It moves no replicas: do that first,
// with [Admin.Reassign].
func (a *Admin) UnregisterBroker(ctx context.Context, broker int32) error {
	err := changeOnce(ctx, a, &kmsg.UnregisterBrokerRequest{BrokerID: broker}, kerr.BrokerIDNotRegistered,
		func(r *kmsg.UnregisterBrokerResponse) error { return cluster.Refusal(r.ErrorCode, r.ErrorMessage) })
	if err != nil {
		return fmt.Errorf("unregister broker %d: %w", broker, err)
	}
	return nil
}

// changeOnce asks the controller for a change that it would refuse with echo if it had been made already.
// That refusal counts as success after an attempt whose outcome is unknown.
func changeOnce[R kmsg.Response](ctx context.Context, a *Admin, req kmsg.Request, echo error, check func(R) error) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	const key = "change"
	_, failed := a.change(ctx, []string{key}, controllerChange{
		send: func(_ []string, _ bool, out *outcomes[string, struct{}]) error {
			resp, err := askController[R](ctx, a, req)
			if err == nil {
				out.set(key, struct{}{}, check(resp))
			}
			return err
		},
		echoes: func(_ string, err error) bool { return errors.Is(err, echo) },
	}, nil)
	return failed[key]
}

// LogDir describes a folder in which a broker keeps replicas.
type LogDir struct {
	Path string
	// Err is why the broker cannot use the folder, which then lists no replicas.
	Err error
	// TotalBytes and UsableBytes are those of its disk, or -1 if the broker does not say.
	TotalBytes, UsableBytes int64
	// A Cordoned folder is given no new replicas.
	Cordoned bool
	// Bytes has the size of each replica. It leaves out copies that are on their way from another of the
	// broker's folders.
	Bytes map[TopicPartition]int64
}

// DescribeLogDirs returns the folders of each broker, which must be alive.
func (a *Admin) DescribeLogDirs(ctx context.Context, brokers ...int32) (map[int32][]LogDir, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	out := newOutcomes[int32, []LogDir]()
	concurrently(distinct(brokers), func(id int32) {
		dirs, err := a.logDirs(ctx, id)
		out.set(id, dirs, err)
	})
	return out.values, partial("describe the log folders of broker", out.failed)
}

func (a *Admin) logDirs(ctx context.Context, broker int32) ([]LogDir, error) {
	resp, err := cluster.Call(ctx, a.cluster, cluster.BrokerID(broker), kmsg.NewPtrDescribeLogDirsRequest(),
		func(r *kmsg.DescribeLogDirsResponse) error { return cluster.Refusal(r.ErrorCode, nil) })
	if err != nil {
		return nil, err
	}
	dirs := make([]LogDir, len(resp.Dirs))
	for i, d := range resp.Dirs {
		dirs[i] = LogDir{
			Path: d.Dir, Err: cluster.Refusal(d.ErrorCode, nil), TotalBytes: d.TotalBytes, UsableBytes: d.UsableBytes,
			Cordoned: d.IsCordoned, Bytes: map[TopicPartition]int64{},
		}
		for _, t := range d.Topics {
			for _, p := range t.Partitions {
				if !p.IsFuture {
					dirs[i].Bytes[TopicPartition{Topic: t.Topic, Partition: p.Partition}] = p.Size
				}
			}
		}
	}
	return dirs, nil
}
