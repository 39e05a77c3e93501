package interop

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/internal/testcert"
	"github.com/klamm-io/klamm/interop/clients"
)

// operator runs Kafka's tools as a super user, with SCRAM over TLS.
type operator struct {
	t     *testing.T
	shell *clients.Shell
	reach []string
}

func (o operator) run(class, args string) string {
	o.t.Helper()
	output, err := o.shell.Run(class, append(strings.Fields(args), o.reach...)...)
	must(o.t, err)
	return output
}

// await repeats a command until its output matches a pattern, or no longer does, since Kafka answers a change before it shows it.
func (o operator) await(class, args, pattern string, want bool) {
	o.t.Helper()
	eventually(o.t, func() error {
		output := o.run(class, args)
		return equal(fmt.Sprintf("%q matches %q", output, pattern), regexp.MustCompile(pattern).MatchString(output), want)
	})
}

func TestKafkaToolsManageAccess(t *testing.T) {
	t.Parallel()
	r := newRealm(t)
	b := r.startBroker(t, nil)
	properties := testcert.File(t, "root.properties", fmt.Appendf(nil, `security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location=%s
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="root" password=%q;
`, r.authorityFile, password))
	o := operator{t, startShell(t, t.TempDir()), []string{"--bootstrap-server", b.Secured[rig.SASLSSL], "--command-config", properties}}

	o.run(clients.KafkaConfigs, "--alter --user app --add-config SCRAM-SHA-256=[iterations=8192,password="+password+"]")
	o.run(clients.KafkaACLs, "--add --allow-principal User:app --producer --consumer --topic app. --group app. --resource-pattern-type prefixed")
	o.run(clients.KafkaACLs, "--add --deny-principal User:app --deny-host 192.0.2.7 --operation All --topic app.x")
	o.await(clients.KafkaConfigs, "--describe --user app", "SCRAM-SHA-256=iterations=8192", true)
	o.await(clients.KafkaACLs, "--list --topic app.x --resource-pattern-type match", "host=192.0.2.7, operation=ALL, permissionType=DENY", true)
	o.await(clients.KafkaACLs, "--list --principal User:app", "resourceType=GROUP, name=app., patternType=PREFIXED", true)

	visit := r.trip(t, b, "app", rig.SASLSSL, clients.SCRAM256)
	visit.createTopic(t)
	failures, err := clients.Franz{}.Visit(bounded(t), []clients.Visit{visit.Visit})
	must(t, err)
	must(t, visit.check(t, failures[0]))

	o.run(clients.KafkaACLs, "--remove --force --topic app.x --resource-pattern-type match")
	o.await(clients.KafkaACLs, "--list --principal User:app", "resourceType=TOPIC", false)
	o.run(clients.KafkaConfigs, "--alter --user app --delete-config SCRAM-SHA-256")
	o.await(clients.KafkaConfigs, "--describe --entity-type users", "'app'", false)

	for _, c := range []struct{ entity, key, value string }{
		{"--user app", "producer_byte_rate", "1001"},
		{"--user app --client tool", "request_percentage", "52"},
		{"--client tool", "consumer_byte_rate", "1003"},
		{"--user-defaults", "controller_mutation_rate", "14"},
		{"--client-defaults", "producer_byte_rate", "1005"},
		{"--ip 192.0.2.7", "connection_creation_rate", "16"},
		{"--ip-defaults", "connection_creation_rate", "1007"},
		{"--broker-defaults", "max.connections.per.ip", "1008"},
	} {
		setting := c.key + "=" + c.value
		o.run(clients.KafkaConfigs, "--alter --add-config "+setting+" "+c.entity)
		o.await(clients.KafkaConfigs, "--describe "+c.entity, setting, true)
		o.run(clients.KafkaConfigs, "--alter --delete-config "+c.key+" "+c.entity)
		o.await(clients.KafkaConfigs, "--describe "+c.entity, setting, false)
	}
}
