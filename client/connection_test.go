package client_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/broker"
	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

var connectionQuiet = slog.New(slog.DiscardHandler)

// connectionUsers each make one kind of client, use it once on topic "t", and close it.
// Those that read need the topic to have a record.
var connectionUsers = map[string]func(ctx context.Context, brokers []string, c client.Connection) error{
	"AdminConfig": func(ctx context.Context, brokers []string, c client.Connection) error {
		a, err := client.NewAdmin(client.AdminConfig{Brokers: brokers, Connection: c, Logger: connectionQuiet})
		if err != nil {
			return err
		}
		defer a.Close()
		_, err = a.EndOffsets(ctx, "t")
		return err
	},
	"ProducerConfig": func(ctx context.Context, brokers []string, c client.Connection) error {
		p, err := client.NewProducer(client.ProducerConfig{Brokers: brokers, Connection: c, Logger: connectionQuiet})
		if err != nil {
			return err
		}
		defer p.Close(ctx)
		_, err = p.Send(ctx, client.Record{Topic: "t", Value: []byte("v")}).Wait(ctx)
		return err
	},
	"ConsumerConfig": func(ctx context.Context, brokers []string, c client.Connection) error {
		return connectionReadOne(ctx, client.ConsumerConfig{Brokers: brokers, Connection: c, Topics: []string{"t"}})
	},
	"ConsumerConfig in a group": func(ctx context.Context, brokers []string, c client.Connection) error {
		return connectionReadOne(ctx, client.ConsumerConfig{Brokers: brokers, Connection: c, Topics: []string{"t"}, Group: "g"})
	},
}

func connectionReadOne(ctx context.Context, cfg client.ConsumerConfig) error {
	cfg.Logger = connectionQuiet
	c, err := client.NewConsumer(cfg)
	if err != nil {
		return err
	}
	defer c.Close(ctx)
	for _, err := range c.Records(ctx) {
		return err
	}
	return errors.New("the loop ended with no record and no error")
}

func connectionNode(t *testing.T) *nodetest.Machine {
	m := nodetest.Start(t, nil)
	m.CreateTopic("t", 1, nil)
	m.Produce("t", 0, "first")
	return m
}

func TestBadConnectionSettingFailsTheConstructorAndIsNamed(t *testing.T) {
	for field, c := range map[string]client.Connection{
		"ClientID":            {ClientID: strings.Repeat("x", 1<<15)},
		"RequestTimeout":      {RequestTimeout: client.Off},
		"SetupTimeout":        {SetupTimeout: -time.Second},
		"SetupTimeoutMax":     {SetupTimeout: time.Minute, SetupTimeoutMax: time.Second},
		"ReconnectBackoff":    {ReconnectBackoff: client.Off},
		"ReconnectBackoffMax": {ReconnectBackoffMax: -time.Second},
		"MaxIdle":             {MaxIdle: -time.Second},
		"MaxReplyBytes":       {MaxReplyBytes: 10},
		"SendBufferBytes":     {SendBufferBytes: -2},
		"ReceiveBufferBytes":  {ReceiveBufferBytes: 1 << 20, Dial: new(tls.Dialer).DialContext},
		"MetadataMaxAge":      {MetadataMaxAge: -time.Second},
		"MetadataMaxIdle":     {MetadataMaxIdle: time.Second},
		"RebootstrapAfter":    {RebootstrapAfter: -time.Second},
	} {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		for name, use := range connectionUsers {
			owner := strings.Fields(name)[0]
			if err := use(ended, []string{"127.0.0.1:1"}, c); err == nil || !strings.HasPrefix(err.Error(), owner+".Connection."+field+": ") {
				t.Errorf("%s, %s: got %v", name, field, err)
			}
		}
	}
	for _, brokers := range [][]string{nil, {"127.0.0.1"}} {
		if _, err := client.NewAdmin(client.AdminConfig{Brokers: brokers}); err == nil || !strings.HasPrefix(err.Error(), "AdminConfig.Brokers: ") {
			t.Errorf("%q: got %v", brokers, err)
		}
	}
}

func TestWrongPortProtocolOrCertificateNamesTheAddressAndTheStep(t *testing.T) {
	const limit = 20 * time.Second
	for name, use := range connectionUsers {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, cert := connectionNode(t), clienttest.NewCertificate(t)
				secure := clienttest.NewTLSRelay(t, m.Net, nodetest.Addr, cert.Server()).Addr
				try := func(address string, config *tls.Config) (time.Duration, error) {
					ctx, cancel := context.WithTimeout(t.Context(), limit)
					defer cancel()
					start := time.Now()
					err := use(ctx, []string{address}, client.Connection{Dial: m.Net.Dial, TLS: config})
					return time.Since(start), err
				}
				if _, err := try(secure, cert.Client()); err != nil {
					t.Fatalf("with a trusted certificate: %v", err)
				}
				for mistake, c := range map[string]struct {
					address, step string
					tls           *tls.Config
					cause         error
					takes         time.Duration
				}{
					"closed port":           {"127.0.0.1:1", "connect", nil, syscall.ECONNREFUSED, limit},
					"plaintext to TLS":      {secure, "check API versions", nil, io.EOF, limit},
					"TLS to plaintext":      {nodetest.Addr, "TLS handshake", cert.Client(), io.EOF, limit},
					"untrusted certificate": {secure, "TLS handshake", &tls.Config{RootCAs: x509.NewCertPool()}, client.ErrAuthentication, 0},
				} {
					took, err := try(c.address, c.tls)
					e, ok := errors.AsType[*client.ConnectionError](err)
					if !ok || e.Address != c.address || !strings.Contains(err.Error(), c.address+": "+c.step) || !errors.Is(err, c.cause) ||
						errors.Is(err, client.ErrTimeout) != (c.takes > 0) || took > c.takes+time.Second {
						t.Errorf("%s: got %q after %v", mistake, err, took)
					}
				}
			})
		})
	}
}

func TestIdleConnectionsCutBetweenAdminCallsCauseNoError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := connectionNode(t)
		relay := clienttest.NewRelay(t, m.Net, nodetest.Addr)
		a, err := client.NewAdmin(client.AdminConfig{Brokers: []string{relay.Addr}, Connection: client.Connection{Dial: m.Net.Dial}})
		if err != nil {
			t.Fatal(err)
		}
		defer a.Close()
		for name := range strings.SplitSeq("abcdef", "") {
			if err := a.CreateTopics(t.Context(), client.TopicSpec{Name: name}); err != nil {
				t.Fatal(err)
			}
			relay.CloseConnections()
			if _, err := a.EndOffsets(t.Context(), name); err != nil { // Perhaps before the client has noticed.
				t.Fatal(err)
			}
			relay.CloseConnections()
			synctest.Wait()
		}
	})
}

func TestConsumerReadsOnThroughARestartOfTheBroker(t *testing.T) {
	for _, group := range []string{"", "g"} {
		synctest.Test(t, func(t *testing.T) {
			m := connectionNode(t)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			c, err := client.NewConsumer(client.ConsumerConfig{
				Brokers: []string{nodetest.Addr}, Connection: client.Connection{Dial: m.Net.Dial}, Logger: connectionQuiet,
				Topics: []string{"t"}, Group: group,
			})
			if err != nil {
				t.Fatal(err)
			}
			defer c.Close(ctx)
			for msg, err := range c.Records(ctx) {
				if err != nil {
					t.Fatal(err)
				}
				if string(msg.Value) == "second" {
					return
				}
				m.Kill()
				time.Sleep(5 * time.Second)
				m.MustBoot()
				m.Produce("t", 0, "second")
			}
			t.Fatal("the loop ended")
		})
	}
}

func TestRequestThatTheBrokerLacksMatchesErrUnsupportedVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, err := client.NewAdmin(client.AdminConfig{Brokers: []string{nodetest.Addr}, Connection: client.Connection{Dial: nodetest.Start(t, nil).Net.Dial}})
		if err != nil {
			t.Fatal(err)
		}
		defer a.Close()
		if _, err := a.Request(t.Context(), kmsg.NewPtrLeaderAndISRRequest()); !errors.Is(err, client.ErrUnsupportedVersion) {
			t.Fatal(err)
		}
	})
}

func TestClosedClientsLeaveNoGoroutineOrDescriptor(t *testing.T) {
	b, err := broker.Start(t.Context(), broker.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", Logger: connectionQuiet})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	// Nobody listens at the near end of a connection, and nobody else can take its port.
	holder, err := net.Dial("tcp", b.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer holder.Close()
	refusing := holder.LocalAddr().String()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	a, err := client.NewAdmin(client.AdminConfig{Brokers: []string{b.Addr()}})
	if err != nil {
		t.Fatal(err)
	}
	err = a.CreateTopics(ctx, client.TopicSpec{Name: "t"})
	a.Close()
	brokers := []string{refusing, b.Addr()}
	if err := errors.Join(err, connectionUsers["ProducerConfig"](ctx, brokers, client.Connection{})); err != nil {
		t.Fatal(err)
	}
	round := func() {
		for name, use := range connectionUsers {
			if err := use(ctx, brokers, client.Connection{}); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			brief, cancel := context.WithTimeout(ctx, time.Millisecond)
			err := use(brief, []string{refusing}, client.Connection{})
			if cancel(); err == nil {
				t.Fatalf("%s reached a closed port", name)
			}
		}
	}
	round() // The broker opens what it needs on first use.
	goroutines, descriptors := goleak.IgnoreCurrent(), connectionDescriptors()
	for range 100 {
		round()
	}
	goleak.VerifyNone(t, goroutines)
	for connectionDescriptors() > descriptors { // The broker closes its ends in its own time.
		if ctx.Err() != nil {
			t.Fatalf("%d descriptors are open, and %d were", connectionDescriptors(), descriptors)
		}
		time.Sleep(time.Millisecond)
	}
}

// connectionDescriptors is zero on a system that does not list them.
func connectionDescriptors() int {
	entries, _ := os.ReadDir("/dev/fd")
	return len(entries)
}
