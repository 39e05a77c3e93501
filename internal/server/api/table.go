package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/explain"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/wire"
)

// Caps on a request's frame. Above listFrame, wire.DecodeRequest must know how to count the request's entries.
const (
	smallFrame = 64 << 10
	listFrame  = 1 << 20  // Thousands of topics or groups.
	largeFrame = 16 << 20 // Every partition of a cluster, or the assignments of a whole group.
	anyFrame   = 0        // Only socket.request.max.bytes.
)

// handler serves a request, given its body. An error closes the connection.
type handler func(s *Server, c *Call, body []byte) error

// api is a row of the table.
type api struct {
	key                    kmsg.Key
	minVersion, maxVersion int16
	maxBytes               int
	// needs is the right that the API is about, or noRight. Its handler may ask for others too.
	needs right
	serve handler
	stats *stats.API

	// advertisedFromZero claims versions below minVersion. librdkafka compresses only if Produce v0 is listed.
	advertisedFromZero bool
	// pipelined lets a request run while the replies to those before it are still owed.
	pipelined bool
	// rebalances says that a request may wait for other clients, and so must not hold what they need.
	rebalances bool
	// listener has a bit for each kind of listener that serves the API.
	listener listenerKind
}

// listenerKind says whom a listener is for.
type listenerKind int8

const (
	clientListener listenerKind = 1 << iota
	controllerListener
)

func kindOf(l config.Listener) listenerKind {
	if l.Controller {
		return controllerListener
	}
	return clientListener
}

func (a *api) name() string { return wire.NameForKey(a.key.Int16()) }

func (a *api) serves(version int16) bool { return a.minVersion <= version && version <= a.maxVersion }

func (a *api) servedOn(kind listenerKind) bool { return a.listener&kind != 0 }

func row(key kmsg.Key, minVersion, maxVersion int16, maxBytes int, needs right, serve handler) *api {
	return &api{
		key: key, minVersion: minVersion, maxVersion: maxVersion, maxBytes: maxBytes, needs: needs, serve: metered(serve),
		listener: clientListener,
	}
}

func (a *api) pipeline() *api {
	a.pipelined = true
	return a
}

func (a *api) rebalance() *api {
	a.rebalances = true
	return a
}

// onControllers serves the API on controller listeners too, for tools that are given --bootstrap-controller (KIP-919).
// Its handler must not need a broker's parts.
func (a *api) onControllers() *api {
	a.listener |= controllerListener
	return a
}

func (a *api) advertiseFromZero() *api {
	a.advertisedFromZero = true
	return a
}

// table lists every API that the node serves.
func table() []*api {
	const (
		read     = kmsg.ACLOperationRead
		write    = kmsg.ACLOperationWrite
		remove   = kmsg.ACLOperationDelete
		describe = kmsg.ACLOperationDescribe
		alter    = kmsg.ACLOperationAlter
	)
	return []*api{
		row(kmsg.ApiVersions, 0, 5, smallFrame, noRight, decoded((*Server).apiVersions)).onControllers(),
		row(kmsg.SASLHandshake, 0, maxHandshakeVersion, smallFrame, noRight, decoded((*Server).saslHandshake)).onControllers(),
		row(kmsg.SASLAuthenticate, 0, maxAuthenticateVersion, smallFrame, noRight, decoded((*Server).saslAuthenticate)).onControllers(),
		row(kmsg.DescribeUserSCRAMCredentials, 0, 0, listFrame, onCluster(describe), decoded((*Server).describeUsers)).onControllers(),
		row(kmsg.AlterUserSCRAMCredentials, 0, 0, listFrame, onCluster(alter), decoded((*Server).alterUsers)).onControllers(),

		row(kmsg.Produce, 3, 13, anyFrame, onTopic(write), (*Server).produce).pipeline().advertiseFromZero(),
		row(kmsg.Fetch, 4, 18, largeFrame, onTopic(read), (*Server).fetch),
		row(kmsg.ListOffsets, 0, 11, largeFrame, onTopic(describe), decoded((*Server).listOffsets)),
		row(kmsg.OffsetForLeaderEpoch, 0, 4, largeFrame, onTopic(describe), decoded((*Server).offsetForLeaderEpoch)),
		row(kmsg.InitProducerID, 0, 5, smallFrame, onCluster(kmsg.ACLOperationIdempotentWrite), decoded((*Server).initProducerID)),
		row(kmsg.DeleteRecords, 0, 2, largeFrame, onTopic(remove), decoded((*Server).deleteRecords)),
		row(kmsg.DescribeLogDirs, 0, 5, largeFrame, onCluster(describe), decoded((*Server).describeLogDirs)),
		row(kmsg.DescribeProducers, 0, 0, listFrame, onTopic(read), decoded((*Server).describeProducers)),

		row(kmsg.Metadata, 0, 13, largeFrame, onTopic(describe), decoded((*Server).metadata)),
		row(kmsg.DescribeCluster, 0, 2, smallFrame, noRight, decoded((*Server).describeCluster)).onControllers(),
		row(kmsg.DescribeTopicPartitions, 0, 0, largeFrame, onTopic(describe), decoded((*Server).describeTopicPartitions)),
		row(kmsg.CreateTopics, 0, 7, listFrame, onTopic(kmsg.ACLOperationCreate), decoded((*Server).createTopics)).onControllers(),
		row(kmsg.DeleteTopics, 0, 6, listFrame, onTopic(remove), decoded((*Server).deleteTopics)).onControllers(),
		row(kmsg.CreatePartitions, 0, 3, listFrame, onTopic(alter), decoded((*Server).createPartitions)).onControllers(),

		row(kmsg.DescribeConfigs, 0, 4, largeFrame, onTopic(kmsg.ACLOperationDescribeConfigs), decoded((*Server).describeConfigs)).onControllers(),
		row(kmsg.AlterConfigs, 0, 2, listFrame, onTopic(kmsg.ACLOperationAlterConfigs), decoded((*Server).alterConfigs)).onControllers(),
		row(kmsg.IncrementalAlterConfigs, 0, 1, listFrame, onTopic(kmsg.ACLOperationAlterConfigs), decoded((*Server).incrementalAlterConfigs)).onControllers(),
		row(kmsg.ListConfigResources, 0, 1, smallFrame, onCluster(kmsg.ACLOperationDescribeConfigs), decoded((*Server).listConfigResources)),

		row(kmsg.DescribeClientQuotas, 0, 1, smallFrame, onCluster(kmsg.ACLOperationDescribeConfigs), decoded((*Server).describeClientQuotas)).onControllers(),
		row(kmsg.AlterClientQuotas, 0, 1, listFrame, onCluster(kmsg.ACLOperationAlterConfigs), decoded((*Server).alterClientQuotas)).onControllers(),

		row(kmsg.CreateACLs, 0, 3, listFrame, onCluster(alter), decoded((*Server).createACLs)).onControllers(),
		row(kmsg.DescribeACLs, 0, 3, smallFrame, onCluster(describe), decoded((*Server).describeACLs)).onControllers(),
		row(kmsg.DeleteACLs, 0, 3, listFrame, onCluster(alter), decoded((*Server).deleteACLs)).onControllers(),

		row(kmsg.AlterPartitionAssignments, 0, 1, largeFrame, onCluster(alter), decoded((*Server).alterPartitionReassignments)).onControllers(),
		row(kmsg.ListPartitionReassignments, 0, 0, largeFrame, onCluster(describe), decoded((*Server).listPartitionReassignments)).onControllers(),
		row(kmsg.ElectLeaders, 0, 2, largeFrame, onCluster(alter), decoded((*Server).electLeaders)).onControllers(),
		row(kmsg.DescribeQuorum, 0, 2, smallFrame, onCluster(describe), decoded((*Server).describeQuorum)).onControllers(),
		row(kmsg.UpdateFeatures, 0, 2, smallFrame, onCluster(alter), decoded((*Server).updateFeatures)).onControllers(),
		row(kmsg.UnregisterBroker, 0, 0, smallFrame, onCluster(alter), decoded((*Server).unregisterBroker)).onControllers(),
		row(kmsg.AddRaftVoter, 0, 1, smallFrame, onCluster(alter), decoded((*Server).addRaftVoter)).onControllers(),
		row(kmsg.RemoveRaftVoter, 0, 0, smallFrame, onCluster(alter), decoded((*Server).removeRaftVoter)).onControllers(),

		row(kmsg.AddPartitionsToTxn, 0, 5, listFrame, onTransaction(write), decoded((*Server).addPartitionsToTxn)),
		row(kmsg.AddOffsetsToTxn, 0, 4, smallFrame, onTransaction(write), decoded((*Server).addOffsetsToTxn)),
		row(kmsg.TxnOffsetCommit, 0, 6, listFrame, onTransaction(write), decoded((*Server).txnOffsetCommit)),
		row(kmsg.EndTxn, 0, 5, smallFrame, onTransaction(write), decoded((*Server).endTxn)),
		row(kmsg.DescribeTransactions, 0, 0, listFrame, onTransaction(describe), decoded((*Server).describeTransactions)),
		row(kmsg.ListTransactions, 0, 2, smallFrame, onTransaction(describe), decoded((*Server).listTransactions)),
		row(kmsg.WriteTxnMarkers, 0, 2, smallFrame, onCluster(alter), decoded((*Server).writeTxnMarkers)),

		row(kmsg.FindCoordinator, 0, 6, listFrame, onGroup(describe), decoded((*Server).findCoordinator)),
		row(kmsg.JoinGroup, 0, 9, largeFrame, onGroup(read), decoded((*Server).joinGroup)).rebalance(),
		row(kmsg.SyncGroup, 0, 5, largeFrame, onGroup(read), decoded((*Server).syncGroup)).rebalance(),
		row(kmsg.Heartbeat, 0, 4, smallFrame, onGroup(read), decoded((*Server).heartbeat)),
		row(kmsg.LeaveGroup, 0, 5, listFrame, onGroup(read), decoded((*Server).leaveGroup)),
		row(kmsg.OffsetCommit, 1, 10, largeFrame, onGroup(read), decoded((*Server).offsetCommit)).pipeline(),
		row(kmsg.OffsetFetch, 1, 10, largeFrame, onGroup(describe), decoded((*Server).offsetFetch)),
		row(kmsg.OffsetDelete, 0, 0, listFrame, onGroup(remove), decoded((*Server).offsetDelete)),
		row(kmsg.ListGroups, 0, 5, smallFrame, onGroup(describe), decoded((*Server).listGroups)),
		row(kmsg.DescribeGroups, 0, 6, listFrame, onGroup(describe), decoded((*Server).describeGroups)),
		row(kmsg.DeleteGroups, 0, 3, listFrame, onGroup(remove), decoded((*Server).deleteGroups)),
		row(kmsg.ConsumerGroupHeartbeat, 0, 1, listFrame, onGroup(read), decoded((*Server).consumerGroupHeartbeat)),
		row(kmsg.ConsumerGroupDescribe, 0, 1, listFrame, onGroup(describe), decoded((*Server).consumerGroupDescribe)),
		row(kmsg.ShareGroupHeartbeat, 1, 1, listFrame, onGroup(read), decoded((*Server).shareGroupHeartbeat)),
		row(kmsg.ShareGroupDescribe, 1, 1, listFrame, onGroup(describe), decoded((*Server).shareGroupDescribe)),
		row(kmsg.ShareFetch, 1, 2, listFrame, onGroup(read), (*Server).shareFetch),
		row(kmsg.ShareAcknowledge, 1, 2, listFrame, onGroup(read), decoded((*Server).shareAcknowledge)),
		row(kmsg.DescribeShareGroupOffsets, 0, 1, listFrame, onGroup(describe), decoded((*Server).describeShareGroupOffsets)),
		row(kmsg.AlterShareGroupOffsets, 0, 0, listFrame, onGroup(read), decoded((*Server).alterShareGroupOffsets)),
		row(kmsg.DeleteShareGroupOffsets, 0, 0, listFrame, onGroup(remove), decoded((*Server).deleteShareGroupOffsets)),

		row(explain.Key, 0, 0, listFrame, onGroup(describe), decoded((*Server).explain)),
	}
}

// apiIndex has Kafka's APIs at their keys, nil where there is none, and then klamm's own.
type apiIndex [kmsg.MaxKey + 2]*api

func indexByKey(rows []*api) (index apiIndex) {
	for _, a := range rows {
		index[min(a.key, kmsg.MaxKey+1)] = a
	}
	return index
}

func (index *apiIndex) find(key kmsg.Key) *api {
	if a := index[min(max(key, 0), kmsg.MaxKey+1)]; a != nil && a.key == key {
		return a
	}
	return nil
}
