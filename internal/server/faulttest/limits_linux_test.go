//go:build !race

package faulttest

import (
	"cmp"
	"crypto/x509/pkix"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/testcert"
)

var full = flag.Bool("full", false, "try the real broker's limits at their defaults, which takes minutes and gigabytes")

func sized[T any](lowered, atFull T) T {
	if *full {
		return atFull
	}
	return lowered
}

// lowering returns a broker with a lower limit, unless the limits are tried in full.
func lowering(key string, value int) rig.Options {
	return rig.Options{Settings: sized(map[string]string{
		key: strconv.Itoa(value), "offsets.topic.num.partitions": "2", "transaction.state.log.num.partitions": "2",
		"offsets.commit.timeout.ms": "3600000", // So that a slow disk cannot pass for a refusal.
	}, nil)}
}

// smallMiB is the cap of a broker whose limits are lowered.
const smallMiB = 200

func (s *siege) want(got, want error) {
	s.t.Helper()
	if s.t.Log(got); !errors.Is(got, want) {
		s.t.Errorf("want %v", want)
	}
}

func (s *siege) wantClosed(addr string, connections int, data []byte) {
	s.t.Helper()
	if closed := s.floodAt(addr, connections, 0, data); closed != connections {
		s.t.Errorf("%d of %d connections were answered", connections-closed, connections)
	}
}

var withUser = rig.Security{Users: map[string]string{"user": "password"}}

func (s *siege) logIn() net.Conn {
	conn := s.dialTo(s.broker.Secured[rig.SASLPlaintext])
	_, handshakeErr := exchange[kmsg.Response](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	resp, err := exchange[*kmsg.SASLAuthenticateResponse](conn, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00user\x00password")})
	if err := cmp.Or(handshakeErr, err, kerr.ErrorForCode(resp.ErrorCode)); err != nil {
		s.t.Fatal(err)
	}
	return conn
}

// claiming returns the start of a request that says that it has so many bytes.
func claiming(size uint32, req kmsg.Request) []byte {
	return append(binary.BigEndian.AppendUint32(nil, size), frameOf(req)[4:]...)
}

func TestLimitOfRequestSizeBeforeAndAfterLogin(t *testing.T) {
	s := startSiege(t, 1, rig.Options{Security: withUser, Settings: map[string]string{"connections.max.login.ms": "3600000"}})
	s.withstand(smallMiB, func() {
		for _, req := range []kmsg.Request{new(kmsg.ApiVersionsRequest), new(kmsg.SASLHandshakeRequest), produceTo(targetTopic, nil)} {
			s.wantClosed(s.broker.Secured[rig.SASLPlaintext], sized(10, 1000), claiming(1<<20, req))
		}
		for range sized(10, 1000) {
			conn := s.logIn()
			resp, err := exchange[*kmsg.ProduceResponse](conn, produceTo(targetTopic, batchOf(make([]byte, 100<<10))))
			if err != nil || refusalOf(resp) != nil {
				t.Fatalf("after a login, a request of 100 KiB got %+v and %v", resp, err)
			}
			_, _ = conn.Write(claiming(100<<20+1, produceTo(targetTopic, nil))) // The read tells.
			if _, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("a request of over 100 MiB got %v, want a close", err)
			}
		}
	})
}

func TestLimitOfTimeToLogInClosesStalledHandshakes(t *testing.T) {
	opts := lowering("connections.max.login.ms", 200)
	leaf := testcert.NewAuthority(t).Issue(t, pkix.Name{CommonName: "broker"}, "127.0.0.1")
	opts.Security = rig.Security{Keystore: testcert.File(t, "broker.pem", leaf.PEM(t)), Users: withUser.Users}
	s := startSiege(t, 1, opts)
	// A TLS record of 16 KiB that begins a ClientHello of 60 KiB, and lacks its last byte.
	hello := append([]byte{22, 3, 1, 0x40, 0, 1, 0, 0xf0, 0}, make([]byte, 16<<10-5)...)
	s.withstand(sized(smallMiB, 600), func() {
		s.wantClosed(s.broker.Secured[rig.SSL], sized(100, 8000), hello)
		s.wantClosed(s.broker.Secured[rig.SASLPlaintext], sized(100, 8000), nil)
	})
}

func TestLimitOfConnectionsFromOneAddress(t *testing.T) {
	limit := sized(50, 6000)
	s := startSiege(t, 1, rig.Options{Settings: map[string]string{
		"max.connections.per.ip": strconv.Itoa(limit), "max.connections": strconv.Itoa(3 * limit),
	}})
	s.withstand(sized(smallMiB, 300), func() {
		if closed := s.floodAt(s.broker.Addr, 2*limit, 0, frameOf(new(kmsg.ApiVersionsRequest))); closed != limit {
			t.Errorf("%d of %d connections were closed, want half", closed, 2*limit)
		}
	})
}

func TestLimitOfPartitions(t *testing.T) {
	s := startSiege(t, 1, rig.Options{})
	s.withstand(sized(smallMiB, 1500), func() {
		s.want(s.press(1, 21, func(conn net.Conn, n int) error {
			resp, err := exchange[*kmsg.CreateTopicsResponse](conn, &kmsg.CreateTopicsRequest{
				Version: 4, TimeoutMillis: 60_000,
				Topics: []kmsg.CreateTopicsRequestTopic{{Topic: strconv.Itoa(n), NumPartitions: sized[int32](1<<31-1, 10_000), ReplicationFactor: 1}},
			})
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
		}), kerr.PolicyViolation)
		s.want(s.press(sized(2, 50), sized(2, 100), func(conn net.Conn, _ int) error {
			_, err := exchange[kmsg.Response](conn, &kmsg.MetadataRequest{Version: 1})
			return err
		}), errNeverRefused)
	})
}

// awaitCoordinator has the internal topic of a kind of coordinator made.
func (s *siege) awaitCoordinator(kind int8) {
	conn, req := s.dial(), &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: "x", CoordinatorType: kind}
	resp, err := exchange[*kmsg.FindCoordinatorResponse](conn, req)
	for deadline := time.Now().Add(patience); err == nil && resp.ErrorCode != 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
		resp, err = exchange[*kmsg.FindCoordinatorResponse](conn, req)
	}
	if err := cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode)); err != nil {
		s.t.Fatal(err)
	}
}

// onceLoaded repeats a request for as long as its coordinator is loading.
func onceLoaded(request func(net.Conn, int) error) func(net.Conn, int) error {
	return func(conn net.Conn, n int) error {
		err := request(conn, n)
		loading := func() bool {
			return errors.Is(err, kerr.CoordinatorLoadInProgress) || errors.Is(err, kerr.NotCoordinator)
		}
		for deadline := time.Now().Add(patience); loading() && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
			err = request(conn, n)
		}
		return err
	}
}

// commitAs commits the first partitions of the target for the group with the number.
func commitAs(partitions int32) func(net.Conn, int) error {
	topic := kmsg.OffsetCommitRequestTopic{Topic: targetTopic}
	for n := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: n})
	}
	return onceLoaded(func(conn net.Conn, n int) error {
		resp, err := exchange[*kmsg.OffsetCommitResponse](conn, &kmsg.OffsetCommitRequest{
			Version: 7, Group: strconv.Itoa(n), Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{topic},
		})
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	})
}

// coordinatorMiB is the cap of a broker whose coordinators have all that they may.
func coordinatorMiB() int { return sized(smallMiB, 2500) }

func TestLimitOfGroupsLetsOldOnesCommitAndLoad(t *testing.T) {
	const partitions = 60
	s, commit := startSiege(t, partitions, lowering("coordinator.state.max.bytes", 1<<20)), commitAs(partitions)
	s.awaitCoordinator(0)
	s.withstand(coordinatorMiB(), func() {
		s.want(s.press(1, 10, commit), errNeverRefused)
		s.want(s.press(sized(4, 64), sized(200, 200_000), commit), kerr.PolicyViolation)
		s.want(s.press(1, 10, commit), errNeverRefused)
	})
	s.broker.Kill()
	if err := s.broker.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.want(s.press(1, 10, commit), errNeverRefused)
}

func TestLimitOfTransactionalIDs(t *testing.T) {
	s := startSiege(t, 1, lowering("coordinator.state.max.bytes", 1<<20))
	s.awaitCoordinator(1)
	initialize := onceLoaded(func(conn net.Conn, n int) error {
		resp, err := exchange[*kmsg.InitProducerIDResponse](conn, &kmsg.InitProducerIDRequest{
			Version: 4, TransactionalID: new(fmt.Sprintf("%04000d", n)), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1,
		})
		return cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode))
	})
	s.withstand(coordinatorMiB(), func() {
		s.want(s.press(1, 1, initialize), errNeverRefused)
		s.want(s.press(sized(8, 128), sized(300, 300_000), initialize), kerr.PolicyViolation)
		s.want(s.press(1, 1, initialize), errNeverRefused)
	})
}

// join has a numbered member join a consumer group, with a subscription to the target and to so many other topics.
func join(groupOf func(n int) string, others int) func(net.Conn, int) error {
	topics := []string{targetTopic}
	for n := range others {
		topics = append(topics, fmt.Sprintf("%0200d", n))
	}
	return onceLoaded(func(conn net.Conn, n int) error {
		resp, err := exchange[*kmsg.ConsumerGroupHeartbeatResponse](conn, &kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: groupOf(n), MemberID: strconv.Itoa(n), RebalanceTimeoutMillis: 60_000,
			SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		})
		return cmp.Or(err, kerr.ErrorForCode(resp.ErrorCode))
	})
}

func TestLimitOfMembersInAGroup(t *testing.T) {
	s := startSiege(t, 1, lowering("group.consumer.max.size", 10))
	s.awaitCoordinator(0)
	s.withstand(sized(smallMiB, 800), func() {
		s.want(s.press(4, 1000, join(func(int) string { return targetGroup }, sized(0, 4000))), kerr.GroupMaxSizeReached)
	})
}

func TestLimitOfAssignmentsInAllGroups(t *testing.T) {
	s := startSiege(t, sized[int32](500, widePartitions), lowering("coordinator.state.max.bytes", 1<<20))
	s.awaitCoordinator(0)
	s.withstand(coordinatorMiB(), func() {
		s.want(s.press(4, sized(100, 10_000), join(strconv.Itoa, 0)), kerr.PolicyViolation)
	})
}

// inventProducer writes to the first partitions of the target, with the number as the producer's id.
func inventProducer(partitions int32) func(net.Conn, int) error {
	return func(conn net.Conn, n int) error {
		batch := batchOf(nil)
		batch.SetProducer(1<<40+int64(n), 0, 0)
		resp, err := exchange[*kmsg.ProduceResponse](conn, produceToMany(partitions, batch))
		if err != nil {
			return err
		}
		return refusalOf(resp)
	}
}

func produceToMany(partitions int32, batch record.Batch) *kmsg.ProduceRequest {
	req := produceTo(targetTopic, batch)
	for n := int32(1); n < partitions; n++ {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: n, Records: batch})
	}
	return req
}

func TestLimitOfProducerIDs(t *testing.T) {
	partitions := sized[int32](10, 500)
	s := startSiege(t, partitions, lowering("producer.state.max.entries", 400))
	s.withstand(sized(smallMiB, 2000), func() {
		s.want(s.press(4, sized(100, 10_000), inventProducer(partitions)), kerr.NotEnoughReplicas)
		batch := batchOf(nil)
		batch.SetProducer(1<<50, 0, 0)
		if resp, err := exchange[*kmsg.ProduceResponse](s.dial(), produceTo("neighbour", batch)); err != nil || refusalOf(resp) != nil {
			t.Errorf("a new producer of another topic got %+v and %v", resp, err)
		}
	})
}

func TestLimitOfFetchSessionsLeavesSomeForOtherPrincipals(t *testing.T) {
	opts, partitions := lowering("max.incremental.fetch.session.cache.slots", 10), sized[int32](10, widePartitions)
	if opts.Security = withUser; !*full {
		opts.Settings["connections.max.login.ms"] = "3600000"
	}
	s, errDeclined := startSiege(t, partitions, opts), errors.New("the session was declined")
	topic := kmsg.FetchRequestTopic{Topic: targetTopic}
	for n := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.FetchRequestTopicPartition{Partition: n, CurrentLeaderEpoch: -1})
	}
	open := func(conn net.Conn, _ int) error {
		resp, err := exchange[*kmsg.FetchResponse](conn, &kmsg.FetchRequest{Version: 11, ReplicaID: -1, Topics: []kmsg.FetchRequestTopic{topic}})
		if err == nil && resp.SessionID == 0 {
			return errDeclined
		}
		return err
	}
	s.withstand(sized(smallMiB, 600), func() {
		s.want(s.press(1, sized(20, 2000), open), errDeclined)
		if err := open(s.logIn(), 0); err != nil {
			t.Errorf("another principal got %v", err)
		}
	})
}

func TestLimitOfTimeToDecompress(t *testing.T) {
	if !*full {
		t.Skip("it has no setting, and takes 10 s")
	}
	const partitions = 200
	s, req := startSiege(t, partitions, rig.Options{}), produceToMany(partitions, bomb(t))
	s.withstand(1000, func() {
		s.want(s.press(16, 16, func(conn net.Conn, _ int) error {
			resp, err := exchange[*kmsg.ProduceResponse](conn, req)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(resp.Topics[0].Partitions[partitions-1].ErrorCode)
		}), kerr.RequestTimedOut)
	})
}
