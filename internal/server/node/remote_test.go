package node_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// remoteListener makes every peer seem to be on another host.
type remoteListener struct{ net.Listener }

func (l remoteListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return remoteConn{conn}, err
}

type remoteConn struct{ net.Conn }

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 5000} }

func TestOnlySettingsOpenAListenerToOtherHosts(t *testing.T) {
	const clients, brokers, controllers = "127.0.0.1:9092", "127.0.0.1:9093", "127.0.0.1:9094"
	var (
		voter      = map[string]string{"controller.quorum.voters": "1@" + clients}
		everywhere = map[string]string{"listeners": "PLAINTEXT://:9092", "advertised.listeners": "PLAINTEXT://broker.test:9092"}
		named      = map[string]string{
			"listeners":                      "PLAINTEXT://" + clients + ",INTERNAL://" + brokers,
			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT",
			"inter.broker.listener.name":     "INTERNAL",
		}
		stock = map[string]string{
			"listeners":                           "PLAINTEXT://" + clients + ",CONTROLLER://" + controllers,
			"controller.listener.names":           "CONTROLLER",
			"controller.quorum.bootstrap.servers": controllers,
		}
		separated = map[string]string{
			"listeners":                      "PLAINTEXT://" + clients + ",INTERNAL://" + brokers + ",CONTROLLER://" + controllers,
			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT",
			"controller.listener.names":      "CONTROLLER",
			"inter.broker.listener.name":     "INTERNAL",
		}
	)
	for name, tt := range map[string]struct {
		settings map[string]string
		address  string
		purpose  link.Purpose
		member   bool
		refusal  string
	}{
		"joining by default":                   {nil, clients, link.Join, false, "only over loopback"},
		"joining with every interface bound":   {everywhere, clients, link.Join, false, "only over loopback"},
		"raft with every interface bound":      {everywhere, clients, link.Raft, true, "only over loopback"},
		"control on a named listener":          {named, brokers, link.Control, true, "only over loopback"},
		"joining a node with Kafka's defaults": {stock, controllers, link.Join, false, ""},
		"a member by default":                  {nil, clients, link.Replication, true, "only over loopback"},
		"a member of a configured quorum":      {voter, clients, link.Control, true, ""},
		"a newcomer with no such listener":     {voter, clients, link.Join, false, "has no controller listener"},
		"joining at the controllers'":          {separated, controllers, link.Join, false, ""},
		"joining at the clients'":              {separated, clients, link.Join, false, "its listener CONTROLLER"},
		"control at the brokers'":              {separated, brokers, link.Control, true, "its listener CONTROLLER"},
		"replication at the brokers'":          {separated, brokers, link.Replication, true, ""},
		"calls at the brokers'":                {separated, brokers, link.Calls, true, ""},
		"calls at the clients'":                {separated, clients, link.Calls, true, "its listener INTERNAL"},
		"replication at the clients'":          {separated, clients, link.Replication, true, "its listener INTERNAL"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := nodetest.New(t, tt.settings)
				m.Options.Listen = func(network, address string) (net.Listener, error) {
					l, err := m.Net.Listen(network, address)
					return remoteListener{l}, err
				}
				m.MustBoot()
				self := link.Identity{NodeID: 2}
				if tt.member {
					self.ClusterID = m.Node.ClusterID()
				}
				links := link.New(link.Options{Dial: m.Net.Dial, Self: func() link.Identity { return self }})
				defer links.Close()
				_, err := links.Open(t.Context(), tt.address, tt.purpose)
				_, refused := errors.AsType[*link.Refusal](err)
				if tt.refusal == "" && err != nil || tt.refusal != "" && (!refused || !strings.Contains(fmt.Sprint(err), tt.refusal)) {
					t.Errorf("got %v, want the refusal %q", err, tt.refusal)
				}
			})
		})
	}
}

// The leader dials a broker as soon as it has admitted it, which is before the broker has heard. A refusal would be
// taken for its death.
func TestABrokerThatIsStillJoiningPutsOffAnotherHostAndDoesNotRefuseIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.New(t, map[string]string{"process.roles": "broker", "controller.quorum.voters": "7@127.0.0.1:9099"})
		m.Options.Listen = func(network, address string) (net.Listener, error) {
			l, err := m.Net.Listen(network, address)
			return remoteListener{l}, err
		}
		var starting sync.WaitGroup
		defer starting.Wait()
		starting.Go(func() { _ = m.Boot() }) // It gives up, since there is no cluster.
		synctest.Wait()
		links := link.New(link.Options{Dial: m.Net.Dial, Self: func() link.Identity { return link.Identity{ClusterID: "ours"} }})
		defer links.Close()
		_, err := links.Open(t.Context(), "127.0.0.1:9092", link.Raft)
		if _, refused := errors.AsType[*link.Refusal](err); refused || !strings.Contains(fmt.Sprint(err), "no cluster yet") {
			t.Errorf("got %v", err)
		}
	})
}
