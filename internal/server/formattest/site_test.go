package formattest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const coordinatorPartitions = 3

// site is the nodes of one layout, as they are written or checked.
type site struct {
	*testcluster.Cluster
	notes
	t        testing.TB
	ctx      context.Context
	nodes    []int32
	settings map[string]string // A change counts from the next start.
	writing  bool
	coder    *record.Coder
	conns    map[int32]*nodetest.Conn
}

func newSite(t testing.TB, layout string, n notes) *site {
	s := &site{t: t, ctx: t.Context(), notes: n, coder: record.NewCoder(), conns: map[int32]*nodetest.Conn{}, settings: map[string]string{
		"listener.security.protocol.map": "CLIENTS:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"sasl.jaas.config":               `org.apache.kafka.common.security.plain.PlainLoginModule required user_root="root";`,
		"authorizer.class.name":          "standard",
		"super.users":                    "User:root",
		"log.cleaner.backoff.ms":         "1000",
	}}
	for _, topic := range []string{"offsets.topic", "transaction.state.log", "share.coordinator.state.topic"} {
		s.settings[topic+".num.partitions"] = fmt.Sprint(coordinatorPartitions)
	}
	s.Cluster = testcluster.New(t, testcluster.Options{Nodes: layouts[layout], Join: true, Racks: []string{"a", "b", "c"}, Settings: s.settings})
	s.nodes = s.Nodes()
	return s
}

// settle follows a start. It cannot wait for health, which some parts spoil on purpose.
func (s *site) settle() {
	s.t.Helper()
	clear(s.conns)
	s.Await("the nodes", func() error {
		for _, id := range s.nodes {
			if s.must(s.Err(id)); s.Image(id) == nil {
				return fmt.Errorf("node %d does not serve", id)
			}
		}
		return nil
	})
	if len(s.nodes) > 1 {
		time.Sleep(6 * time.Second) // For replicas to catch up, and leaders to return.
	}
}

func (s *site) must(err error) {
	s.t.Helper()
	must(s.t, err)
}

// got returns a call's result, to which it must be applied at once: got(call())(s).
func got[T any](result T, err error) func(*site) T {
	return func(s *site) T {
		s.t.Helper()
		s.must(err)
		return result
	}
}

// want compares values as they are printed.
func (s *site) want(what string, want string, got ...any) {
	s.t.Helper()
	if text := fmt.Sprintln(got...); text != want+"\n" {
		s.t.Errorf("%s: got %swant %s", what, text, want)
	}
}

// fact notes a value that differs each time that the parts are written, or compares it with the note.
func (s *site) fact(name string, value any) {
	s.t.Helper()
	if s.writing {
		s.Facts[name] = fmt.Sprint(value)
	}
	s.want(name, s.Facts[name], value)
}

// createTopic makes one with one partition, and settings given as pairs of name and value.
func (s *site) createTopic(name string, settings ...string) {
	s.t.Helper()
	configs := map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		configs[settings[i]] = settings[i+1]
	}
	s.CreateTopics(client.TopicSpec{Name: name, Partitions: 1, Configs: configs})
}

func (s *site) topicID(name string) [16]byte {
	s.t.Helper()
	return got(s.Admin().DescribeTopic(s.ctx, name))(s).ID
}

func first(topic string) client.TopicPartition { return client.TopicPartition{Topic: topic} }

// A route finds the node for a request.
type route func(*site) int32

func leaderOf(topic string) route { return func(s *site) int32 { return s.Leader(topic, 0) } }

func groupCoordinator(group string) route { return func(s *site) int32 { return s.Coordinator(group) } }

func transactionCoordinator(id string) route {
	return func(s *site) int32 {
		return s.Leader(metadata.TransactionsTopic, int32(coordinator.PartitionFor(id, coordinatorPartitions)))
	}
}

// named gives a client id, which groups store, to each request that is written whole and without one.
type named struct{ net.Conn }

func (c named) Write(frame []byte) (int, error) {
	const sizeEnd, idAt, idEnd = 4, 12, 14
	request := slices.Concat(frame[sizeEnd:idAt], kbin.AppendString(nil, "keeper"), frame[idEnd:])
	_, err := c.Conn.Write(kbin.AppendBytes(nil, request))
	return len(frame), err
}

func (s *site) dial(id int32, mechanism string) *nodetest.Conn {
	s.t.Helper()
	conn := nodetest.NewConn(s.t, named{got(s.Dial(s.ctx, "tcp", s.Addr(id)))(s)})
	nodetest.Ask[*kmsg.SASLHandshakeResponse](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
	return conn
}

// try sends a request as a super user, at the version that it has, and returns the first error in the reply.
func try[R kmsg.Response](s *site, to route, req kmsg.Request) (R, error) {
	s.t.Helper()
	id := to(s)
	if s.conns[id] == nil {
		s.conns[id] = s.dial(id, "PLAIN")
		nodetest.Ask[*kmsg.SASLAuthenticateResponse](s.conns[id], &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00root\x00root")})
	}
	resp := nodetest.Ask[R](s.conns[id], req)
	return resp, errorIn(reflect.ValueOf(resp).Elem())
}

// ask is try for a request that must succeed, if only after a while.
func ask[R kmsg.Response](s *site, to route, req kmsg.Request) (resp R) {
	s.t.Helper()
	var err error
	_ = testcluster.Poll(5*time.Second, func() error {
		if resp, err = try[R](s, to, req); kerr.IsRetriable(err) || errors.Is(err, kerr.ConcurrentTransactions) {
			return err
		}
		return nil
	})
	if err != nil {
		s.t.Fatalf("%s: %v", kmsg.NameForKey(req.Key()), err)
	}
	return resp
}

func errorIn(part reflect.Value) (err error) {
	for field, value := range part.Fields() {
		switch {
		case err != nil:
		case field.Name == "ErrorCode" || field.Name == "AcknowledgeErrorCode":
			err = kerr.ErrorForCode(int16(value.Int()))
		case value.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct:
			for i := 0; i < value.Len() && err == nil; i++ {
				err = errorIn(value.Index(i))
			}
		}
	}
	return err
}
