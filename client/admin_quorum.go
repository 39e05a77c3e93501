package client

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// metadataTopic is the name under which the protocol knows the metadata log.
const metadataTopic = "__cluster_metadata"

// DirectoryID tells a node's data folder from any that it had before. It is zero if the cluster does not say.
type DirectoryID [16]byte

// String returns the form that Kafka's tools print.
func (id DirectoryID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// QuorumInfo describes the nodes that keep the cluster's metadata log.
type QuorumInfo struct {
	// Leader is the active controller.
	Leader, LeaderEpoch int32
	HighWatermark       int64
	// Voters elect the leader and commit changes. Observers, which klamm calls learners, only follow.
	// Both are in order of ID.
	Voters, Observers []QuorumMember
}

// QuorumMember is a node's copy of the metadata log, as the leader sees it.
type QuorumMember struct {
	ID        int32
	Directory DirectoryID
	// Listeners are where other controllers reach the node, if the cluster says.
	Listeners []Listener
	// EndOffset is where its log ends, or -1.
	EndOffset int64
	// LastFetch and LastCaughtUp are zero if they are not known.
	LastFetch, LastCaughtUp time.Time
}

// Listener is an address of a node, with the name that the node's settings give it.
type Listener struct {
	Name, Host string
	Port       uint16
}

// DescribeQuorum asks the active controller about the metadata log. It fails with [ErrUnsupportedVersion] on a
// cluster that uses ZooKeeper.
func (a *Admin) DescribeQuorum(ctx context.Context) (QuorumInfo, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	req := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: metadataTopic, Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}
	resp, err := cluster.Call(ctx, a.cluster, cluster.Controller(), req, func(r *kmsg.DescribeQuorumResponse) error {
		switch {
		case r.ErrorCode != 0:
			return cluster.Refusal(r.ErrorCode, r.ErrorMessage)
		case len(r.Topics) == 0 || len(r.Topics[0].Partitions) == 0:
			return errLeftOut
		}
		p := &r.Topics[0].Partitions[0]
		return cluster.Refusal(p.ErrorCode, p.ErrorMessage)
	})
	if err != nil {
		return QuorumInfo{}, fmt.Errorf("describe the quorum: %w", err)
	}
	listeners := map[int32][]Listener{}
	for _, n := range resp.Nodes {
		for _, l := range n.Listeners {
			listeners[n.NodeID] = append(listeners[n.NodeID], Listener{Name: l.Name, Host: l.Host, Port: l.Port})
		}
	}
	p := &resp.Topics[0].Partitions[0]
	return QuorumInfo{
		Leader: p.LeaderID, LeaderEpoch: p.LeaderEpoch, HighWatermark: p.HighWatermark,
		Voters: quorumMembers(p.CurrentVoters, listeners), Observers: quorumMembers(p.Observers, listeners),
	}, nil
}

func quorumMembers(states []kmsg.DescribeQuorumResponseTopicPartitionReplicaState, listeners map[int32][]Listener) []QuorumMember {
	at := func(millis int64) time.Time {
		if millis <= 0 {
			return time.Time{}
		}
		return time.UnixMilli(millis)
	}
	var members []QuorumMember
	for _, s := range states {
		members = append(members, QuorumMember{
			ID: s.ReplicaID, Directory: s.ReplicaDirectoryID, Listeners: listeners[s.ReplicaID], EndOffset: s.LogEndOffset,
			LastFetch: at(s.LastFetchTimestamp), LastCaughtUp: at(s.LastCaughtUpTimestamp),
		})
	}
	slices.SortStableFunc(members, func(x, y QuorumMember) int { return cmp.Compare(x.ID, y.ID) })
	return members
}

// AddVoter makes a voter of an observer that has the controller's role. [Admin.DescribeQuorum] gives its directory.
// Kafka needs a dynamic quorum (KIP-853), and the node's controller listeners.
func (a *Admin) AddVoter(ctx context.Context, node int32, directory DirectoryID, listeners ...Listener) error {
	req := kmsg.NewPtrAddRaftVoterRequest()
	req.VoterID, req.VoterDirectoryID, req.AckWhenCommitted = node, directory, true
	for _, l := range listeners {
		req.Listeners = append(req.Listeners, kmsg.AddRaftVoterRequestListener{Name: l.Name, Host: l.Host, Port: l.Port})
	}
	err := changeOnce(ctx, a, req, kerr.DuplicateVoter,
		func(r *kmsg.AddRaftVoterResponse) error { return cluster.Refusal(r.ErrorCode, r.ErrorMessage) })
	if err != nil {
		return fmt.Errorf("add voter %d: %w", node, err)
	}
	return nil
}

// RemoveVoter takes a node's vote away. [Admin.DescribeQuorum] gives its directory.
func (a *Admin) RemoveVoter(ctx context.Context, node int32, directory DirectoryID) error {
	err := changeOnce(ctx, a, &kmsg.RemoveRaftVoterRequest{VoterID: node, VoterDirectoryID: directory}, kerr.VoterNotFound,
		func(r *kmsg.RemoveRaftVoterResponse) error { return cluster.Refusal(r.ErrorCode, r.ErrorMessage) })
	if err != nil {
		return fmt.Errorf("remove voter %d: %w", node, err)
	}
	return nil
}
