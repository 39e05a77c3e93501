package clients

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// Visit implements [Visitor].
func (Franz) Visit(ctx context.Context, visits []Visit) ([]string, error) {
	return visitAll(ctx, visits, franzVisit)
}

func franzVisit(ctx context.Context, v Visit) error {
	config, err := v.tlsConfig()
	if err != nil {
		return err
	}
	f := Franz{Addr: v.Addr}
	opts := append(f.membership(v.Topic, v.Topic), kgo.DialTLSConfig(config), kgo.DisableAutoCommit())
	if v.Mechanism != "" {
		opts = append(opts, kgo.SASL(map[string]sasl.Mechanism{
			Plain:       plain.Auth{User: v.User, Pass: v.Password}.AsMechanism(),
			SCRAM256:    scram.Auth{User: v.User, Pass: v.Password}.AsSha256Mechanism(),
			SCRAM512:    scram.Auth{User: v.User, Pass: v.Password}.AsSha512Mechanism(),
			OAuthBearer: oauth.Auth{Token: v.Token}.AsMechanism(),
		}[v.Mechanism]))
	}
	return f.with(func(c *kgo.Client) error {
		// Producing would try a refused login again.
		if err := c.Ping(ctx); errors.Is(err, kerr.SaslAuthenticationFailed) {
			return err
		}
		err := v.repeat(func() error {
			sent, err := c.ProduceSync(ctx, &kgo.Record{Topic: v.Topic, Value: []byte(v.User)}).First()
			for read := int64(-1); err == nil && read < sent.Offset; {
				err = poll(ctx, c, func(r Record) { read = r.Offset })
			}
			return err
		})
		if err != nil {
			return err
		}
		return c.CommitUncommittedOffsets(ctx)
	}, opts...)
}
