package testcluster

import (
	"cmp"
	"fmt"
	"strings"
)

const protocolMap = "listener.security.protocol.map"

// A secured broker has a second listener for [Cluster.Admin], which is only ever in memory. So none of these is a secret.
const (
	adminListener = "BROKERTEST"
	adminUser     = "brokertest"
	adminPassword = "brokertest"
	clusterSecret = "the cluster.secret of brokertest"
)

// security is what a test's settings ask for.
type security struct {
	listener           string // The name of the one for clients.
	secured, encrypted bool
	// leavesLinks says that the settings leave it to the cluster to secure the links between nodes.
	leavesLinks bool
}

// securityOf takes the first name in the protocol map, other than the controllers', as that of the clients' listener.
func securityOf(settings map[string]string) (s security) {
	protocols := map[string]string{}
	for pair := range strings.SplitSeq(strings.ToUpper(settings[protocolMap]), ",") {
		name, protocol, _ := strings.Cut(strings.ReplaceAll(pair, " ", ""), ":")
		if protocols[name] = protocol; name != "CONTROLLER" {
			s.listener = cmp.Or(s.listener, name)
		}
	}
	s.listener = cmp.Or(s.listener, strings.ToUpper(settings["security.inter.broker.protocol"]), "PLAINTEXT")
	protocol := cmp.Or(protocols[s.listener], s.listener)
	s.encrypted = strings.HasSuffix(protocol, "SSL")
	s.secured = protocol != "PLAINTEXT" || settings["authorizer.class.name"] != ""
	s.leavesLinks = s.secured && protocols["CONTROLLER"] == ""
	return s
}

// complete adds to a node's settings what the cluster needs to get in.
func (s security) complete(set map[string]string, m *machine) {
	add := func(key, separator, item string) { set[key] = strings.TrimPrefix(set[key]+separator+item, separator) }
	if s.leavesLinks {
		add(protocolMap, ",", "CONTROLLER:PLAINTEXT")
		if set["cluster.secret"]+set["cluster.secret.file"] == "" {
			set["cluster.secret"] = clusterSecret
		}
	}
	if !s.secured || m.addr == "" {
		return
	}
	add("listeners", ",", adminListener+"://"+m.adminAddr())
	add(protocolMap, ",", adminListener+":SASL_PLAINTEXT")
	add("super.users", ";", "User:"+adminUser)
	const prefix = "listener.name.brokertest."
	set[prefix+"sasl.enabled.mechanisms"] = "PLAIN"
	set[prefix+"plain.sasl.jaas.config"] = fmt.Sprintf(
		"org.apache.kafka.common.security.plain.PlainLoginModule required user_%s=%q;", adminUser, adminPassword)
}

// adminAddr has a port that is too low for a gateway to be given.
func (m *machine) adminAddr() string { return fmt.Sprint("127.0.0.1:", m.id) }

func (c *Cluster) adminAddrs() (addrs []string) {
	for _, m := range c.all() {
		if m.addr != "" {
			addrs = append(addrs, m.adminAddr())
		}
	}
	return addrs
}
