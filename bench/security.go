package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/sasl"
)

const (
	// Neither user is a super user. The first has quotas that it cannot reach, and the second one that it can.
	loadUser, noisyUser = "load", "noisy"
	password            = "for-benchmarks-only"
	noisyBytesPerSecond = 10 * mb
	aclCount            = 1000
)

var (
	secureSmallRate   = metric{"Small over TLS", records, targets{nil, times(2)}}
	secureBulkRate    = metric{"Bulk over TLS", bandwidth, targets{nil, times(2)}}
	secureCatchUpRate = metric{"Catch-up read over TLS", bandwidth, targets{}}

	// The rows below compare klamm with itself.
	guardedComparisons = []comparison{{"Against unguarded", klammGuarded, klamm}, {"Cached against unguarded", klammCachedGuarded, klammCached}}

	guardedSmallRate = metric{"Small, with ACLs and quotas that refuse nothing", records, targets{times(0.95), times(0.95)}}
	guardedBulkRate  = metric{"Bulk, with ACLs and quotas that refuse nothing", bandwidth, targets{times(0.95), times(0.95)}}
	neighbourP50     = metric{"Send to arrival beside a throttled producer, p50", elapsed, targets{}}
	neighbourP99     = metric{"Send to arrival beside a throttled producer, p99", elapsed, targets{times(0.5), times(0.5)}}
	noisyRate        = metric{"That producer, whose quota is 10 MB/s of requests", bandwidth, targets{}}
)

func tlsSuite() suite {
	writers := []system{klamm, kafka, klammCached}
	return suite{name: "tls", title: "TLS, SCRAM and ACLs", secure: true, workloads: []workload{
		{name: "small", run: producing(small, secureSmallRate), systems: writers},
		{name: "bulk", run: producing(bulk, secureBulkRate), systems: writers},
		{name: "catch-up", run: catchUp(bulk, secureCatchUpRate), systems: defaults},
	}, tables: []table{{"Workload", []metric{secureSmallRate, secureBulkRate, secureCatchUpRate}, modes, comparisons[:]}}}
}

func guardSuite() suite {
	// The machine's speed drifts by more than the guards cost, so the systems take more and shorter turns.
	finely := func(o *options) { o.Rounds, o.duration, o.prefaultGB = 4*o.Rounds, o.duration/4, o.prefaultGB/4 }
	rows := []metric{guardedSmallRate, guardedBulkRate, neighbourP50, neighbourP99, noisyRate}
	return suite{name: "guards", title: "What ACLs and quotas cost", workloads: []workload{
		{name: "guarded-small", run: producing(small, guardedSmallRate), systems: withAndWithoutGuards, adjust: finely},
		{name: "guarded-bulk", run: producing(bulk, guardedBulkRate), systems: withAndWithoutGuards, adjust: finely},
		{name: "throttled", run: besideThrottled, systems: withAndWithoutGuards},
	}, tables: []table{{"Workload", rows, withAndWithoutGuards, guardedComparisons}}}
}

// besideThrottled measures latency. On a guarded broker, another user meanwhile sends Bulk as fast as it is let.
func besideThrottled(ctx context.Context, t *trial) (err error) {
	measure := latency(neighbourP50, neighbourP99)
	if t.system.process() != klammGuarded {
		return measure(ctx, t)
	}
	t.duration *= 5 // At that pace, it takes this long to see a checkpoint.
	noisy, noisyBroker := *t, *t.broker
	noisyBroker.login = loginAs(noisyUser)
	noisy.topic, noisy.broker = t.topic+"-noisy", &noisyBroker
	defer func() { err = errors.Join(err, noisy.deleteTopic(context.WithoutCancel(ctx))) }()
	producers, err := noisy.newProducers(ctx, bulk)
	if err != nil {
		return err
	}
	var m meter
	var group errgroup.Group
	for _, p := range producers {
		group.Go(func() error { return p.produce(&m, t.inFlight, math.MaxInt) })
	}
	err = sleep(ctx, t.duration) // For it to use up its burst, and for the journal to grow to its load.
	stop, before := t.startStopwatch(), m.done.Load()
	err = errors.Join(err, measure(ctx, t))
	requests := stop(m.done.Load()-before).perSecond / float64(bulk.requestRecords())
	t.record(noisyRate, reading{value: requests * float64(len(producers[0].requests[0].frame))})
	m.stopping.Store(true)
	return errors.Join(err, group.Wait())
}

// access is how to get into a broker. The zero value is plain TCP.
type access struct {
	tls   *tls.Config
	login sasl.Mechanism
}

func loginAs(user string) sasl.Mechanism { return sasl.SCRAM(sasl.NameSCRAM256, user, password) }

// guard sets a broker up with SCRAM and ACLs, and TLS if it is wanted. It returns the listener to use, and how.
func guard(opts *rig.Options, withTLS bool) (listener string, a access, err error) {
	opts.Security = rig.Security{ACLs: true, Users: map[string]string{loadUser: password, noisyUser: password}}
	a.login = loginAs(loadUser)
	if !withTLS {
		return rig.SASLPlaintext, a, nil
	}
	opts.Security.Keystore = filepath.Join(opts.Dir, "broker.pem")
	a.tls, err = writeKeystore(opts.Security.Keystore)
	return rig.SASLSSL, a, err
}

// writeKeystore makes a key and a certificate for 127.0.0.1, and returns the settings of a client that trusts it.
func writeKeystore(path string) (*tls.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().AddDate(1, 0, 0), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	template.Subject.CommonName = "broker"
	certificate, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	cfg := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1", DynamicRecordSizingDisabled: true}
	cfg.RootCAs.AppendCertsFromPEM(text)
	return cfg, errors.Join(certErr, keyErr, os.WriteFile(path, text, 0o600))
}

func (c *conn) logIn(ctx context.Context, m sasl.Mechanism) error {
	resp, err := call[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Mechanism: m.Name()})
	if err := errors.Join(err, codeError(kmsg.SASLHandshake, resp.ErrorCode)); err != nil {
		return err
	}
	exchange, err := m.Start(ctx)
	if err != nil {
		return err
	}
	return sasl.Run(exchange, func(message []byte) ([]byte, error) {
		resp, err := call[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: message})
		return resp.SASLAuthBytes, errors.Join(err, codeError(kmsg.SASLAuthenticate, resp.ErrorCode))
	})
}

// setRules creates the ACLs, and quotas if they are wanted, through a listener whose clients are super users.
func setRules(ctx context.Context, addr string, withQuotas bool) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	c, err := access{}.dial(ctx, addr)
	if err != nil {
		return err
	}
	if withQuotas {
		if err := c.setQuotas(); err != nil {
			return err
		}
	}
	created, err := call[*kmsg.CreateACLsResponse](c, &kmsg.CreateACLsRequest{Creations: acls()})
	for _, result := range created.Results {
		err = errors.Join(err, codeError(kmsg.CreateACLs, result.ErrorCode))
	}
	return errors.Join(err, sleep(ctx, 100*time.Millisecond)) // Kafka's broker hears of them just after its controller.
}

func (c *conn) setQuotas() error {
	const unreachable = 1e12
	resp, err := call[*kmsg.AlterClientQuotasResponse](c, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{
		quotaOf(loadUser, unreachable, "producer_byte_rate", "consumer_byte_rate", "request_percentage"),
		quotaOf(noisyUser, noisyBytesPerSecond, "producer_byte_rate"),
	}})
	for _, entry := range resp.Entries {
		err = errors.Join(err, codeError(kmsg.AlterClientQuotas, entry.ErrorCode))
	}
	return err
}

func quotaOf(user string, value float64, keys ...string) (entry kmsg.AlterClientQuotasRequestEntry) {
	entry.Entity = []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: &user}}
	for _, key := range keys {
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: value})
	}
	return entry
}

// acls lets both users at the trials' topics by their prefix. The rest are those of other users, on topics whose
// names sort among the trials'.
func acls() (all []kmsg.CreateACLsRequestCreation) {
	allow := func(user, topic string, pattern kmsg.ACLResourcePatternType) {
		all = append(all, kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: topic, ResourcePatternType: pattern,
			Principal: "User:" + user, Host: "*", Operation: kmsg.ACLOperationAll, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	allow(loadUser, topicPrefix, kmsg.ACLResourcePatternTypePrefixed)
	allow(noisyUser, topicPrefix, kmsg.ACLResourcePatternTypePrefixed)
	patterns := [...]kmsg.ACLResourcePatternType{kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed}
	for i := len(all); i < aclCount; i++ {
		allow(fmt.Sprint("user-", i%100), topicPrefix+rand.Text()[:1+i%8]+fmt.Sprint(i), patterns[i%2])
	}
	return all
}
