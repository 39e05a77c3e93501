package clients

import (
	"context"
	"crypto/tls"
	"strings"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/keystore"
)

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	SCRAM256    = "SCRAM-SHA-256"
	SCRAM512    = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

// Visit is a stay at a secured listener. The client produces Count records to a topic of one partition,
// with a pause before each but the first. It reads them in the group of the same name, commits and leaves.
type Visit struct {
	Addr        string `json:"addr"`
	Topic       string `json:"topic"`
	Count       int    `json:"count"`
	PauseMillis int    `json:"pauseMillis"`

	// Protocol is the value of security.protocol.
	Protocol string `json:"protocol"`
	// Authority and Identity are PEM files: whom to trust, and, unless it is empty, the client's key and certificate.
	Authority string `json:"authority"`
	Identity  string `json:"identity"`

	// Mechanism is empty on a listener without SASL.
	Mechanism string `json:"mechanism"`
	User      string `json:"user"`
	Password  string `json:"password"`
	// A client that has OIDC trades User and Password for a token at TokenURL. The others show Token.
	TokenURL string `json:"tokenUrl"`
	Token    string `json:"token"`
}

// Visitor is a Client that has TLS and SASL.
type Visitor interface {
	// Visit makes the visits side by side. It returns the error that ended each, which is empty if none did.
	Visit(ctx context.Context, visits []Visit) (failures []string, err error)
}

// visitAll is [Visitor.Visit] for a function that makes one visit.
func visitAll(ctx context.Context, visits []Visit, visit func(context.Context, Visit) error) ([]string, error) {
	failures := make([]string, len(visits))
	var running sync.WaitGroup
	for i, v := range visits {
		running.Go(func() {
			if err := visit(ctx, v); err != nil {
				failures[i] = err.Error()
			}
		})
	}
	running.Wait()
	return failures, nil
}

// repeat takes a step for each record of the visit.
func (v Visit) repeat(step func() error) error {
	for i := range v.Count {
		if i > 0 {
			time.Sleep(time.Duration(v.PauseMillis) * time.Millisecond)
		}
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// tlsConfig is nil for a listener without TLS.
func (v Visit) tlsConfig() (config *tls.Config, err error) {
	if !strings.HasSuffix(v.Protocol, "SSL") {
		return nil, nil
	}
	config = new(tls.Config)
	if config.RootCAs, err = (keystore.Source{Location: v.Authority}).Authorities(); err == nil && v.Identity != "" {
		config.Certificates, err = keystore.Source{Location: v.Identity}.Identity()
	}
	return config, err
}
