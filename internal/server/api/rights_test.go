package api_test

import (
	"bytes"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/wire"
)

func withACLsAnd(settings map[string]string) map[string]string {
	maps.Copy(settings, withACLs)
	return settings
}

func TestRefusalsAreLoggedAndWhatAListLeavesOutIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		m := nodetest.New(t, withACLs)
		m.Options.Logger = slog.New(slog.NewTextHandler(&log, nil))
		m.MustBoot()
		c := m.Dial()
		wantMetadata(t, c, metadataRequest(12, true, "hidden", "seen"), "hidden=1 seen=1")
		allowOnly(t, c, "allow describe topic seen")
		all := metadataRequest(10, false)
		all.IncludeClusterAuthorizedOperations, all.IncludeTopicAuthorizedOperations = true, true
		if resp := wantMetadata(t, c, all, "seen=1"); resp.AuthorizedOperations != 0 || resp.Topics[0].AuthorizedOperations != 1<<kmsg.ACLOperationDescribe {
			t.Errorf("the authorized operations are %b and %b", resp.AuthorizedOperations, resp.Topics[0].AuthorizedOperations)
		}
		mustFetch(t, c, fetchFrom("seen", 0, 0), "0:TOPIC_AUTHORIZATION_FAILED")
		_ = m.Stop()
		const denial = "principal=User:ANONYMOUS host=127.0.0.1 api=Fetch operation=READ resource=TOPIC name=seen"
		if got := log.String(); strings.Count(got, "denied") != 1 || !strings.Contains(got, denial) || !strings.Contains(got, `"created ACLs" by=User:ANONYMOUS`) {
			t.Errorf("want the new ACLs and one denial, got:\n%s", got)
		}
	})
}

func TestAHiddenTopicLooksLikeAMissingOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, withACLs)
		c := m.Dial()
		hidden := wantMetadata(t, c, metadataRequest(12, true, "a.b", "seen"), "a.b=1 seen=1").Topics[0].TopicID
		allowOnly(t, c, "allow all topic a_*", "allow describe topic seen*")

		wantMetadata(t, c, metadataRequest(12, true, "a_b"), "a_b=UNKNOWN_TOPIC_OR_PARTITION")
		created := nodetest.Ask[*kmsg.CreateTopicsResponse](c, creationRequest(7, topicToCreate("a_b", 1, 1))).Topics[0]
		if created.ErrorCode != kerr.InvalidTopicException.Code || strings.Contains(*created.ErrorMessage, "a.b") {
			t.Errorf("a collision gave code %d and %q", created.ErrorCode, *created.ErrorMessage)
		}

		req := deletionRequest(6, "a.b", "absent", "seen", "seen-absent")
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{TopicID: hidden}, kmsg.DeleteTopicsRequestTopic{TopicID: m.Node.Image().Topic("seen").ID})
		var got []string
		for _, topic := range nodetest.Ask[*kmsg.DeleteTopicsResponse](c, req).Topics {
			got = append(got, strings.TrimSuffix(topicOutcome(topic.Topic, topic.ErrorCode, nil), "=TOPIC_AUTHORIZATION_FAILED"))
		}
		if want := []string{"a.b", "absent", "seen", "seen-absent=UNKNOWN_TOPIC_OR_PARTITION", "null", "seen"}; !slices.Equal(got, want) || m.Node.Image().TopicCount() != 2 {
			t.Errorf("DeleteTopics gave %q, want %q and no change", got, want)
		}
	})
}

func TestProducersNeedTheirRights(t *testing.T) {
	withOrders(t, withACLs, func(t *testing.T, m *nodetest.Machine) {
		c, idempotent := m.Dial(), kmsg.NewPtrInitProducerIDRequest()
		allowOnly(t, c, "allow alter cluster kafka-cluster", "allow write topic secret-log", "deny write topic secret*")
		wantCodeOf(t, "with no topic", nodetest.Ask[*kmsg.InitProducerIDResponse](c, idempotent).ErrorCode, kerr.ClusterAuthorizationFailed)
		addACLs(t, c, "allow write topic orders")
		wantCodeOf(t, "with a topic", nodetest.Ask[*kmsg.InitProducerIDResponse](c, idempotent).ErrorCode, nil)

		restore := produceTo("orders", batchOf("a"), 0)
		restore.Acks = wire.AcksRestore
		mustProduce(t, c, restore, kerr.TopicAuthorizationFailed, -1)

		transactional := idempotentBatch(0, 0)
		transactional.SetTransactional()
		mixed := produceTo("orders", batchOf("a"), 0, 1)
		mixed.TransactionID, mixed.Topics[0].Partitions[1].Records = new("t"), transactional
		mustProduce(t, c, mixed, kerr.TransactionalIDAuthorizationFailed, -1)

		mustProduce(t, c, produceTo("orders", batchOf("a"), 0), nil, 0)
		mustFetch(t, c, fetchFrom("orders", 0, 0), "0:TOPIC_AUTHORIZATION_FAILED")
		removeACLs(c, 3, aclsNamed(new("orders")))
		mustProduce(t, c, produceTo("orders", batchOf("b"), 0), kerr.TopicAuthorizationFailed, -1)
	})
}

func TestAFetchWithAReplicaIDNeedsClusterAction(t *testing.T) {
	withOrders(t, withACLs, func(t *testing.T, m *nodetest.Machine) {
		m.Produce("orders", 0, "a")
		c, byName, byID := m.Dial(), fetchFrom("orders", 0, 0), fetchFrom("", 0, 0)
		byName.ReplicaID, byID.Version, byID.ReplicaState.ID, byID.Topics[0].TopicID = 2, 17, 2, idOfOrders(m)
		allowOnly(t, c, "allow alter cluster kafka-cluster", "allow read topic orders")
		mustFetch(t, c, byName, "0:TOPIC_AUTHORIZATION_FAILED")
		mustFetch(t, c, byID, "0:TOPIC_AUTHORIZATION_FAILED")
		addACLs(t, c, "allow cluster_action cluster kafka-cluster", "deny read topic orders")
		mustFetch(t, c, byName, "0:a")
		mustFetch(t, c, byID, "0:a")
	})
}

func TestAnIdleFetchSessionNoticesAWithdrawnRight(t *testing.T) {
	withOrders(t, withACLs, func(t *testing.T, m *nodetest.Machine) {
		c := m.Dial()
		id := mustFetch(t, c, inSession(fetchFrom("orders", 0, 0), 0, 0), "0:").SessionID
		addACLs(t, c, "deny read topic other")
		mustFetch(t, c, inSession(fetchFrom("", 0), id, 1), "")
		addACLs(t, c, "deny read topic orders")
		mustFetch(t, c, inSession(fetchFrom("", 0), id, 2), "0:TOPIC_AUTHORIZATION_FAILED")
	})
}

// shareFetchOf asks for partition 0 of a topic, as member m of group g.
func shareFetchOf(topicID [16]byte, epoch int32, maxWait time.Duration) *kmsg.ShareFetchRequest {
	return &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new("g"), MemberID: new("m"), ShareSessionEpoch: epoch,
		MaxWaitMillis: int32(maxWait.Milliseconds()), MaxRecords: 10, MaxBytes: 1 << 20,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}},
	}
}

func TestAWaitingFetchGetsNothingOnceItsRightIsWithdrawn(t *testing.T) {
	onGroupNode(t, withACLs, func(n *groupNode) {
		n.wantCode("ShareGroupHeartbeat", n.joinShare("g", "x"), nil)
		reader, sharer := n.Dial(), n.Dial()
		fetch, shareFetch := waiting(fetchFrom("y", 0, 0), time.Minute), shareFetchOf(n.topicID("x"), 0, time.Minute)
		reader.Send(fetch)
		sharer.Send(shareFetch)
		time.Sleep(10 * time.Second)
		addACLs(n.t, n.conn, "deny read group g", "allow write topic y")
		n.Produce("x", 0, "a")
		n.Produce("y", 0, "a")
		fetched(n.t, reader, fetch, "0:TOPIC_AUTHORIZATION_FAILED")
		p := nodetest.Reply[*kmsg.ShareFetchResponse](sharer, shareFetch).Topics[0].Partitions[0]
		n.wantCode("ShareFetch", p.ErrorCode, kerr.GroupAuthorizationFailed)
	})
}

func TestSessionsBelongToTheirPrincipal(t *testing.T) {
	onGroupNode(t, map[string]string{
		"listeners": "PLAINTEXT://" + nodetest.Addr + ",SASL_PLAINTEXT://127.0.0.1:9094", "sasl.enabled.mechanisms": "PLAIN",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required user_eve="secret";`,
	}, func(n *groupNode) {
		raw, err := n.Net.Dial(n.t.Context(), "tcp", "127.0.0.1:9094")
		if err != nil {
			n.t.Fatal(err)
		}
		eve := nodetest.NewConn(n.t, raw)
		nodetest.Ask[*kmsg.SASLHandshakeResponse](eve, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		login := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00eve\x00secret")}
		n.wantCode("login", nodetest.Ask[*kmsg.SASLAuthenticateResponse](eve, login).ErrorCode, nil)

		id := mustFetch(n.t, n.conn, inSession(fetchFrom("x", 0, 0), 0, 0), "0:").SessionID
		mustFetch(n.t, eve, inSession(fetchFrom("", 0), id, 1), "FETCH_SESSION_ID_NOT_FOUND")
		mustFetch(n.t, eve, inSession(fetchFrom("", 0), id, -1), "")
		mustFetch(n.t, n.conn, inSession(fetchFrom("", 0), id, 1), "")

		share := func(c *nodetest.Conn, epoch int32, want error) {
			n.t.Helper()
			n.wantCode("ShareFetch", nodetest.Ask[*kmsg.ShareFetchResponse](c, shareFetchOf(n.topicID("x"), epoch, 0)).ErrorCode, want)
		}
		share(n.conn, 0, nil)
		share(n.conn, 1, nil)
		share(eve, 2, kerr.ShareSessionNotFound)
		share(eve, -1, kerr.ShareSessionNotFound)
		share(eve, 0, nil)
		share(n.conn, 2, nil)
	})
}

func TestAPatternFollowsTheACLs(t *testing.T) {
	onGroupNode(t, withACLs, func(n *groupNode) {
		beat := n.joinConsumer("g", "m", new("[xy]"))
		wantTopics := func(want int) {
			n.t.Helper()
			for range 40 {
				time.Sleep(500 * time.Millisecond)
				req := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", MemberID: "m", MemberEpoch: beat.MemberEpoch, RebalanceTimeoutMillis: -1}
				for _, t := range beat.Assignment.Topics {
					req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
				}
				last := beat.Assignment
				if beat = nodetest.Ask[*kmsg.ConsumerGroupHeartbeatResponse](n.conn, req); beat.Assignment == nil {
					beat.Assignment = last
				}
				n.wantCode("heartbeat", beat.ErrorCode, nil)
				if len(beat.Assignment.Topics) == want && beat.Assignment == last {
					return
				}
			}
			n.t.Fatalf("the member has %v, want %d topics", beat.Assignment.Topics, want)
		}
		wantTopics(2)
		addACLs(n.t, n.conn, "deny describe topic y")
		wantTopics(1)
		removeACLs(n.conn, 3, aclsNamed(nil))
		wantTopics(2)
	})
}

func TestAClassicMemberOfAConsumerGroupIsNotGivenAHiddenTopic(t *testing.T) {
	onGroupNode(t, withACLs, func(n *groupNode) {
		addACLs(n.t, n.conn, "deny describe topic x")
		n.wantCode("the other member", n.joinConsumer("g", "m", nil, "y").ErrorCode, nil)
		time.Sleep(5 * time.Second)
		classic := n.member(3, nil)
		classic.joinNow(nil)
		var assignment kmsg.ConsumerMemberAssignment
		if err := assignment.ReadFrom([]byte(classic.startSync()(nil))); err != nil || len(assignment.Topics) > 0 {
			n.t.Errorf("it was given %v (%v)", assignment.Topics, err)
		}
	})
}
