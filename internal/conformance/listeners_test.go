package conformance

import (
	"crypto/x509/pkix"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/testcert"
)

func TestCertificateNamesItsUserByTheFirstRuleThatMatches(t *testing.T) {
	a := strict.parallel(t)
	for user, subject := range map[string]pkix.Name{
		"CAROL":                {CommonName: "Carol", OrganizationalUnit: []string{"Loud"}},
		"carol@sales":          {CommonName: "Carol", OrganizationalUnit: []string{"Sales"}},
		"Carol":                {CommonName: "Carol"},
		"CN=Carol,O=Shop,C=NZ": {CommonName: "Carol", Organization: []string{"Shop"}, Country: []string{"NZ"}},
		`CN=Carol,O=Shop\, Co`: {CommonName: "Carol", Organization: []string{"Shop, Co"}},
	} {
		a.wantUser(a.connect(rig.SSL, a.broker.authority.Issue(t, subject)), user)
	}
}

func TestSASLNamesTheUserWhateverTheCertificate(t *testing.T) {
	a := strict.parallel(t)
	root := a.broker.authority.Issue(t, pkix.Name{CommonName: "root"})
	a.wantUser(a.connect(rig.SASLSSL, root).logIn(plain("alice", alicePassword)), "alice")
}

func TestClientWithoutAGoodCertificateIsNotServed(t *testing.T) {
	t.Parallel()
	asking, requiring := strict.dial(t), lenient.dial(t)
	stranger := testcert.NewAuthority(t).Issue(t, pkix.Name{CommonName: "root"})
	unmapped := requiring.broker.authority.Issue(t, pkix.Name{CommonName: "root", Organization: []string{"Shop"}})
	for what, c := range map[string]*client{
		"a stranger's, where one is asked for": asking.connect(rig.SSL, stranger),
		"a stranger's, where one is required":  requiring.connect(rig.SSL, stranger),
		"none, where one is required":          requiring.connect(rig.SSL),
		"one that no rule matches":             requiring.connect(rig.SSL, unmapped),
	} {
		_, _ = c.conn.Write(frame(metadataRequest(), 1)) // The refusal may come first.
		c.wantClosed(what)
	}
	asking.connect(rig.SSL).nodeID()
}

func TestBrokersAreNamedOnTheListenerThatTheClientCameIn(t *testing.T) {
	a, l := strict.parallel(t), plain("alice", alicePassword)
	group := a.newGroup()
	a.grant("alice", allow(opDescribe, onGroup, group))
	for _, c := range []*client{a.client, a.as("alice"), a.connect(rig.SASLPlaintext).logIn(l), a.connect(rig.SASLSSL).logIn(l)} {
		wantAddr := func(what, host string, port int32) {
			want(c, what, net.JoinHostPort(host, fmt.Sprint(port)), c.conn.RemoteAddr().String())
		}
		listed := only(c, call(c, 12, metadataRequest()).Brokers)
		wantAddr("Metadata", listed.Host, listed.Port)
		member := only(c, call(c, 1, kmsg.NewPtrDescribeClusterRequest()).Brokers)
		wantAddr("DescribeCluster", member.Host, member.Port)
		coordinator := call(c, 3, &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
		wantAddr("FindCoordinator", coordinator.Host, coordinator.Port)
	}
}

func TestDescribeConfigsHidesSecrets(t *testing.T) {
	a := strict.parallel(t)
	req := describeConfigsRequest(kmsg.ConfigResourceTypeBroker, fmt.Sprint(a.nodeID()))
	req.IncludeSynonyms, req.IncludeDocumentation = true, true
	reply := call(a.client, 4, req)
	want(a.client, "a secret is in the reply", strings.Contains(string(reply.AppendTo(nil)), secretMark), false)
	hidden := 0
	for _, config := range only(a.client, reply.Resources).Configs {
		if strings.HasSuffix(config.Name, "sasl.jaas.config") {
			hidden++
			want(a.client, config.Name, []any{config.IsSensitive, config.Value == nil}, []any{true, true})
		}
	}
	want(a.client, "JAAS lines are listed", hidden > 0, true)
}
