package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// AdminConfig has the settings of an [Admin]. Only Brokers is required.
type AdminConfig struct {
	// Brokers has the host:port of one or more brokers, from which the rest are learned.
	Brokers    []string
	Connection Connection
	// Logger gets warnings and errors. Nil means [slog.Default].
	Logger *slog.Logger
	// Timeout bounds each call, retries included, unless its context ends sooner. The default is a minute.
	Timeout time.Duration
}

// Admin manages topics, configs, offsets, groups, replicas, brokers, users, ACLs and quotas. It is safe for concurrent use.
//
// Each call rides out lost connections and moving leaders until its context or [AdminConfig.Timeout]
// ends. A call on several things does all that it can, returns the results that it has, and reports
// the rest in a [*PartialError]. It sends a few requests to each broker, however many things it names.
type Admin struct {
	cluster *cluster.Cluster
	logger  *slog.Logger
	timeout time.Duration
	backoff transport.Backoff
}

// NewAdmin checks the settings. It does not wait for a broker.
func NewAdmin(cfg AdminConfig) (*Admin, error) {
	s := settings{owner: "AdminConfig"}
	timeout := s.duration("Timeout", cfg.Timeout, time.Minute)
	cc := s.cluster(cfg.Brokers, cfg.Connection, cfg.Logger)
	if s.err != nil {
		return nil, s.err
	}
	return &Admin{cluster: cluster.New(cc), logger: cc.Transport.Logger, timeout: timeout, backoff: cc.RetryBackoff}, nil
}

// Close closes the connections at once. Calls in progress, and later ones, fail with [ErrClosed].
func (a *Admin) Close() { a.cluster.Close() }

// ClusterInfo describes a cluster.
type ClusterInfo struct {
	ID string
	// Controller is the broker that takes changes to topics. In KRaft mode any broker passes them
	// on, so this is not the leader of the metadata quorum, and may differ from call to call.
	Controller int32
	// Brokers are those that are alive, in order of ID.
	Brokers []BrokerInfo
	// Operations are those that the caller may do on the cluster. Kafka says only if they include Describe.
	Operations []Operation
}

// BrokerInfo describes a broker.
type BrokerInfo struct {
	ID      int32
	Address string // The host:port that it advertises.
	Rack    string
	// A Fenced broker is registered, but is down or out of contact. Only [Admin.ListBrokers] lists such.
	Fenced bool
}

// DescribeCluster returns the cluster's id and its brokers.
func (a *Admin) DescribeCluster(ctx context.Context) (ClusterInfo, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	resp, err := a.metadata(ctx, metadataRequest(nil))
	if err != nil {
		return ClusterInfo{}, fmt.Errorf("describe the cluster: %w", err)
	}
	info := clusterInfo(resp)
	if info.Operations, err = a.clusterOperations(ctx); err != nil && !errors.Is(err, ErrUnsupportedVersion) {
		return ClusterInfo{}, fmt.Errorf("describe the cluster: %w", err)
	}
	return info, nil
}

func (a *Admin) clusterOperations(ctx context.Context) ([]Operation, error) {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeClusterAuthorizedOperations = true
	resp, err := a.describeCluster(ctx, req)
	if err != nil {
		return nil, err
	}
	return authorizedOperations(resp.ClusterAuthorizedOperations), nil
}

func (a *Admin) describeCluster(ctx context.Context, req *kmsg.DescribeClusterRequest) (*kmsg.DescribeClusterResponse, error) {
	return cluster.Call(ctx, a.cluster, cluster.AnyBroker(), req, func(r *kmsg.DescribeClusterResponse) error {
		return cluster.Refusal(r.ErrorCode, r.ErrorMessage)
	})
}

func clusterInfo(resp *kmsg.MetadataResponse) ClusterInfo {
	info := ClusterInfo{ID: orEmpty(resp.ClusterID), Controller: resp.ControllerID}
	for _, b := range resp.Brokers {
		info.Brokers = append(info.Brokers, BrokerInfo{ID: b.NodeID, Address: hostPort(b.Host, b.Port), Rack: orEmpty(b.Rack)})
	}
	slices.SortFunc(info.Brokers, func(x, y BrokerInfo) int { return cmp.Compare(x.ID, y.ID) })
	return info
}

// Request sends a request of package kmsg to any broker, at the highest version that both sides
// know, and sets that version in req. It waits for a connection, but never sends the request twice.
// Error codes inside the reply are for the caller to read.
func (a *Admin) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	return a.request(ctx, cluster.AnyBroker(), req)
}

// RequestBroker is [Admin.Request] for one broker, such as a leader, a coordinator or the controller.
func (a *Admin) RequestBroker(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
	return a.request(ctx, cluster.BrokerID(broker), req)
}

func (a *Admin) request(ctx context.Context, route cluster.Route, req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	return cluster.Call[kmsg.Response](ctx, a.cluster, route.Once(), req, nil)
}

func (a *Admin) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, a.timeout)
}

// metadata asks a broker, not the cache, because an administrator wants the present state.
func (a *Admin) metadata(ctx context.Context, req *kmsg.MetadataRequest) (*kmsg.MetadataResponse, error) {
	return cluster.Call(ctx, a.cluster, cluster.AnyBroker(), req, func(resp *kmsg.MetadataResponse) error {
		return cluster.Refusal(resp.ErrorCode, nil)
	})
}

// metadataRequest asks about just these topics, and creates none.
func metadataRequest(topics []string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Topics: make([]kmsg.MetadataRequestTopic, len(topics))}
	for i := range topics {
		req.Topics[i].Topic = &topics[i]
	}
	return req
}

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
