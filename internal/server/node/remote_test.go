package node_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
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
		voter     = map[string]string{"controller.quorum.voters": "1@" + clients}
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
		"joining by default":               {nil, clients, link.Join, false, "only over loopback"},
		"a member by default":              {nil, clients, link.Replication, true, "only over loopback"},
		"a member of a configured quorum":  {voter, clients, link.Control, true, ""},
		"a newcomer with no such listener": {voter, clients, link.Join, false, "has no controller listener"},
		"joining at the controllers'":      {separated, controllers, link.Join, false, ""},
		"joining at the clients'":          {separated, clients, link.Join, false, "its listener CONTROLLER"},
		"control at the brokers'":          {separated, brokers, link.Control, true, "its listener CONTROLLER"},
		"replication at the brokers'":      {separated, brokers, link.Replication, true, ""},
		"replication at the clients'":      {separated, clients, link.Replication, true, "its listener INTERNAL"},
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
