package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"math"
	"net"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// Connection holds the settings for reaching brokers. The zero value is plain TCP with the defaults.
type Connection struct {
	// ClientID names the program in brokers' logs and quotas. The default is "klamm".
	ClientID string

	// TLS turns on TLS. An empty &tls.Config{} trusts the system's authorities. Set RootCAs for
	// others, and Certificates to identify the client. Unless ServerName is set, each broker's
	// certificate must be valid for the host that is dialled.
	TLS *tls.Config

	// SASL logs in, with the credentials from [SCRAMSHA512], [SCRAMSHA256], [Plain], [OAuthClientCredentials],
	// [OAuthBearer] or [RotatingSASL].
	SASL SASL

	// Dial opens connections in place of [net.Dialer], as for a proxy. It must give up when ctx
	// ends. TLS, if it is set, runs over the connection that Dial returns.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// RequestTimeout is how long a broker may take to answer, beyond any time that it was asked to
	// wait or that it throttles the client. Then the connection is closed, and its requests are
	// retried. The default is 30 s.
	RequestTimeout time.Duration

	// SetupTimeout limits an attempt to connect, from the dial until the broker has listed its API
	// versions and taken the login. It doubles with each failure in a row up to SetupTimeoutMax, give or take 20%.
	// The defaults are 10 s and 30 s. Set alone, SetupTimeout is constant.
	SetupTimeout, SetupTimeoutMax time.Duration

	// ReconnectBackoff is how long a broker is left alone after a connection fails. It doubles with
	// each failure in a row up to ReconnectBackoffMax, give or take 20%. The defaults are 50 ms and
	// 1 s. Set alone, ReconnectBackoff is constant.
	ReconnectBackoff, ReconnectBackoffMax time.Duration

	// MaxIdle is how long an unused connection stays open. The default is 9 minutes, which is just
	// under a broker's own limit. [Off] keeps connections open.
	MaxIdle time.Duration

	// MaxReplyBytes is the size of the largest reply that is accepted. The default is 128 MiB.
	MaxReplyBytes int

	// SendBufferBytes and ReceiveBufferBytes fix the sizes of a socket's buffers. By default the
	// system tunes them to the link, which is nearly always faster. They cannot be used with Dial.
	SendBufferBytes, ReceiveBufferBytes int

	// MetadataMaxAge is the longest time between two looks at the topics in use, and so bounds how
	// long a new partition goes unnoticed. The default is 5 minutes.
	MetadataMaxAge time.Duration

	// MetadataMaxIdle is how long a topic counts as in use after it was last used. The default is
	// 5 minutes, and the least is 5 s. A producer then forgets the topic, unless it has written to
	// it in its current transactional epoch, which before Kafka 4 may last as long as the producer.
	MetadataMaxIdle time.Duration

	// RebootstrapAfter is how long metadata may be unobtainable before the client forgets the
	// brokers that it knows and starts again from Brokers. It also goes back to them whenever no
	// known broker can be dialled, or a broker tells it to. The default is 5 minutes. With [Off]
	// it never goes back.
	RebootstrapAfter time.Duration
}

// NetworkStats holds a client's totals since it was made. Its fields are:
//
//	Requests, Replies             int64
//	BytesSent, BytesReceived      int64             // With framing, but without TLS.
//	MaxRequestBytes               int64
//	Latency, MaxLatency           time.Duration     // The sum, and the longest, of the times from request to reply.
//	ThrottleTime                  time.Duration     // How long brokers have asked the client to hold back.
//	WaitTime, ReadTime, WriteTime time.Duration     // Waiting for replies, reading them, and writing requests.
//	Brokers                       map[int32]Traffic // The fields above by broker id. Ids of addresses from Brokers are negative.
//	Connections                   struct{ Open, Created, Closed, Failed, HandshakesPassed, HandshakesFailed int64 }
type NetworkStats = transport.Stats

const minMetadataIdle = 5 * time.Second

// cluster checks the settings that all clients share, and returns them with their defaults filled in.
func (s *settings) cluster(brokers []string, c Connection, logger *slog.Logger) cluster.Config {
	defaults := cluster.Config{}.WithDefaults()
	cfg := cluster.Config{
		Bootstrap:        s.brokers(brokers, c.Dial == nil),
		Transport:        s.transport(c, defaults.Transport),
		MaxAge:           s.duration("Connection.MetadataMaxAge", c.MetadataMaxAge, defaults.MaxAge),
		TopicMaxIdle:     s.duration("Connection.MetadataMaxIdle", c.MetadataMaxIdle, defaults.TopicMaxIdle),
		RebootstrapAfter: cmp.Or(s.optionalDuration("Connection.RebootstrapAfter", c.RebootstrapAfter, defaults.RebootstrapAfter), Off),
	}
	if cfg.TopicMaxIdle < minMetadataIdle {
		s.fail("Connection.MetadataMaxIdle", "must be at least %v, not %v", minMetadataIdle, cfg.TopicMaxIdle)
	}
	if cfg.Transport.Logger = logger; logger == nil {
		cfg.Transport.Logger = slog.New(warningsOnly{slog.Default().Handler()})
	}
	return cfg.WithDefaults()
}

func (s *settings) transport(c Connection, defaults transport.Config) transport.Config {
	if len(c.ClientID) > math.MaxInt16 {
		s.fail("Connection.ClientID", "has %d bytes, and the limit is %d", len(c.ClientID), math.MaxInt16)
	}
	if c.SASL.err != nil {
		s.fail("Connection.SASL", "%w", c.SASL.err)
	}
	socketBuffer := func(field string, size int) int {
		if size > 0 && c.Dial != nil {
			s.fail(field, "has no effect with Connection.Dial; set the size in that function")
		}
		return s.optionalNumber(field, size, 0, math.MaxInt32)
	}
	return transport.Config{
		ClientID: c.ClientID, TLS: c.TLS.Clone(), SASL: c.SASL.credentials, Dial: c.Dial,
		SendBufferBytes:    socketBuffer("Connection.SendBufferBytes", c.SendBufferBytes),
		ReceiveBufferBytes: socketBuffer("Connection.ReceiveBufferBytes", c.ReceiveBufferBytes),
		RequestTimeout:     s.duration("Connection.RequestTimeout", c.RequestTimeout, defaults.RequestTimeout),
		SetupTimeout:       s.backoff("Connection.SetupTimeout", c.SetupTimeout, c.SetupTimeoutMax, defaults.SetupTimeout),
		ReconnectBackoff:   s.backoff("Connection.ReconnectBackoff", c.ReconnectBackoff, c.ReconnectBackoffMax, defaults.ReconnectBackoff),
		MaxIdle:            cmp.Or(s.optionalDuration("Connection.MaxIdle", c.MaxIdle, defaults.MaxIdle), Off),
		MaxReplyBytes:      s.number("Connection.MaxReplyBytes", c.MaxReplyBytes, defaults.MaxReplyBytes, 1<<10, math.MaxInt32),
	}
}

// brokers checks the bootstrap list. Names mean whatever a custom dialer makes of them, so they
// are looked up only for the standard one.
func (s *settings) brokers(addresses []string, resolve bool) []string {
	err := transport.CheckAddresses(addresses)
	if err == nil && resolve {
		err = transport.CheckResolvable(addresses, net.DefaultResolver.LookupHost)
	}
	if err != nil {
		s.fail("Brokers", "%w", err)
	}
	return addresses
}

// warningsOnly keeps a client that was given no logger out of the program's debug output.
type warningsOnly struct{ slog.Handler }

func (h warningsOnly) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && h.Handler.Enabled(ctx, level)
}

func (h warningsOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningsOnly{h.Handler.WithAttrs(attrs)}
}

func (h warningsOnly) WithGroup(name string) slog.Handler {
	return warningsOnly{h.Handler.WithGroup(name)}
}
