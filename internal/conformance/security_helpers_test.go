package conformance

import (
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/testcert"
	"github.com/klamm-io/klamm/internal/testissuer"
)

// Every password in these tests holds secretMark, so that one search finds any that has leaked.
const (
	secretMark    = "s3cret"
	alicePassword = "alice-" + secretMark
	bobPassword   = "bob-" + secretMark
)

// guarded is a broker with TLS, SASL and ACLs, which the first test that needs it starts.
type guarded struct {
	*rig.Broker
	name     string
	settings map[string]string

	once      sync.Once
	err       error
	authority *testcert.Authority
	issuer    *testissuer.Issuer
}

// lasting lets what a test starts serve later tests too, until the program ends.
type lasting struct{ testing.TB }

func (lasting) Cleanup(func()) {}

var (
	// strict denies what no ACL allows. Sessions on its SASL_SSL listener last an hour, and others for ever.
	strict = &guarded{name: "strict", settings: map[string]string{
		"listener.name.sasl_ssl.connections.max.reauth.ms": "3600000",
		"ssl.principal.mapping.rules":                      `RULE:^CN=(.*?),OU=Loud$/$1/U, RULE:^CN=(.*?),OU=(.*?)$/$1@$2/L, RULE:^CN=([^,]*)$/$1/, DEFAULT`,
	}}
	// lenient allows what no ACL speaks of. Its sessions are short, and its SSL listener requires a certificate.
	lenient = &guarded{name: "lenient", settings: map[string]string{
		"allow.everyone.if.no.acl.found": "true",
		"connections.max.reauth.ms":      "300",
		"ssl.client.auth":                "required",
		"ssl.principal.mapping.rules":    `RULE:^CN=([^,]*)$/$1/`,
	}}
)

func (g *guarded) start(t *testing.T) (err error) {
	g.authority, g.issuer = testcert.NewAuthority(t), testissuer.Start(lasting{t})
	security := rig.Security{
		Keystore:   filepath.Join(brokerDir, g.name+"-key.pem"),
		Truststore: filepath.Join(brokerDir, g.name+"-authority.pem"),
		Users:      map[string]string{"alice": alicePassword, "bob": bobPassword},
		JWKSURL:    g.issuer.JWKSURL, Issuer: g.issuer.URL, Audience: testissuer.Audience,
		ACLs: true, SuperUsers: []string{"User:root"},
	}
	if err := errors.Join(
		os.WriteFile(security.Keystore, g.authority.Issue(t, pkix.Name{CommonName: "broker"}, "127.0.0.1").PEM(t), 0o600),
		os.WriteFile(security.Truststore, g.authority.PEM(), 0o600),
	); err != nil {
		return err
	}
	settings := loneSettings()
	settings["connections.max.login.ms"] = fmt.Sprint(foreverMillis) // Or a timeout could pass for a refusal.
	maps.Copy(settings, g.settings)
	g.Broker, err = rig.Start(context.Background(), rig.Options{Dir: filepath.Join(brokerDir, g.name), Settings: settings, Security: security})
	return err
}

// checkLog fails if the broker has printed a password or a token. It is called when all tests are done.
func (g *guarded) checkLog() error {
	if g.Broker == nil || rig.TestingKafka() { // Kafka logs the tokens that it refuses.
		return nil
	}
	const tokenMark = "eyJ" // Each begins so.
	for line := range strings.Lines(g.WholeLog()) {
		if strings.Contains(line, secretMark) || strings.Contains(line, tokenMark) {
			return fmt.Errorf("the %s broker has logged a secret: %s", g.name, line)
		}
	}
	return nil
}

// admin is a super user's connection to a guarded broker.
type admin struct {
	*client
	broker *guarded
}

// parallel marks t as parallel and returns a new connection.
func (g *guarded) parallel(t *testing.T) admin {
	t.Helper()
	t.Parallel()
	return g.dial(t)
}

func (g *guarded) dial(t *testing.T) admin {
	t.Helper()
	g.once.Do(func() { g.err = g.start(t) })
	if g.err != nil {
		t.Fatal(g.err)
	}
	return admin{dialAddr(t, g.Addr), g}
}

// connect returns a new connection to a secured listener, which shows the certificate if it is given one.
func (a admin) connect(listener string, certificate ...*testcert.Leaf) *client {
	a.Helper()
	c := dialAddr(a.T, a.broker.Secured[listener])
	if listener == rig.SASLPlaintext {
		return c
	}
	config := &tls.Config{RootCAs: a.broker.authority.Pool(), ServerName: "127.0.0.1"}
	for _, leaf := range certificate { // Unlike Certificates, this shows it whichever authorities the broker names.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(leaf.TLS()), nil }
	}
	c.conn = tls.Client(c.conn, config)
	return c
}

// as returns a connection of the named user, who shows a certificate.
func (a admin) as(user string) *client {
	a.Helper()
	return a.connect(rig.SSL, a.broker.authority.Issue(a.T, pkix.Name{CommonName: user}))
}

// userWith returns a connection of a new user, for whom it has created the ACLs.
func (a admin) userWith(acls ...acl) *client {
	a.Helper()
	user := newName()
	a.grant(user, acls...)
	return a.as(user)
}

type acl = kmsg.CreateACLsRequestCreation

const (
	opAll             = kmsg.ACLOperationAll
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite

	onTopic       = kmsg.ACLResourceTypeTopic
	onGroup       = kmsg.ACLResourceTypeGroup
	onCluster     = kmsg.ACLResourceTypeCluster
	onTransaction = kmsg.ACLResourceTypeTransactionalId

	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed

	theCluster = "kafka-cluster"
)

// allow returns an ACL on a literal name, from any host. It has no principal yet.
func allow(op kmsg.ACLOperation, on kmsg.ACLResourceType, name string) acl {
	return acl{
		ResourceType: on, ResourceName: name, ResourcePatternType: literal,
		Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

func deny(op kmsg.ACLOperation, on kmsg.ACLResourceType, name string) acl {
	rule := allow(op, on, name)
	rule.PermissionType = kmsg.ACLPermissionTypeDeny
	return rule
}

func asPrefix(rule acl) acl          { rule.ResourcePatternType = prefixed; return rule }
func from(host string, rule acl) acl { rule.Host = host; return rule }

// of returns the ACLs as the user's.
func of(user string, acls ...acl) []acl {
	acls = slices.Clone(acls)
	for i := range acls {
		acls[i].Principal = "User:" + user
	}
	return acls
}

func (a admin) grant(user string, acls ...acl) {
	a.Helper()
	a.createACLs(of(user, acls...)...)
}

// createACLs creates ACLs, and waits until they hold.
func (a admin) createACLs(acls ...acl) {
	a.Helper()
	if len(acls) == 0 {
		return
	}
	for _, result := range call(a.client, 3, &kmsg.CreateACLsRequest{Creations: acls}).Results {
		a.ok("CreateAcls", result.ErrorCode)
	}
	a.await("the ACLs", func() bool { return a.findACLs(exactly(acls[len(acls)-1])) != nil })
}

type aclFilter = kmsg.DeleteACLsRequestFilter

func exactly(rule acl) aclFilter {
	return aclFilter{
		ResourceType: rule.ResourceType, ResourceName: &rule.ResourceName, ResourcePatternType: rule.ResourcePatternType,
		Principal: &rule.Principal, Host: &rule.Host, Operation: rule.Operation, PermissionType: rule.PermissionType,
	}
}

// allOf matches every ACL of a user.
func allOf(user string) aclFilter {
	return aclFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Principal: new("User:" + user), Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

func describeACLsRequest(f aclFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

func deleteACLsRequest(filters ...aclFilter) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Filters: filters}
}

func (a admin) findACLs(filter aclFilter) (acls []acl) {
	a.Helper()
	reply := call(a.client, 3, describeACLsRequest(filter))
	a.ok("DescribeAcls", reply.ErrorCode)
	for _, r := range reply.Resources {
		for _, e := range r.ACLs {
			acls = append(acls, acl{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
				Principal: e.Principal, Host: e.Host, Operation: e.Operation, PermissionType: e.PermissionType,
			})
		}
	}
	return acls
}
