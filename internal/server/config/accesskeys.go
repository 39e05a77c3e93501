package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
)

const (
	clusterSecretKey = "cluster.secret"
	alternateKey     = "cluster.secret.alternate"
	firstUsersKey    = "sasl.scram.initial.users"
	jaasFileKey      = "java.security.auth.login.config"
	authorizerKey    = "authorizer.class.name"
	superUsersKey    = "super.users"

	// fileSuffix makes of a secret's key the one that names a file with its value.
	fileSuffix = ".file"

	// minSecretBytes is a floor against guessing, which whoever can reach a node may do offline.
	minSecretBytes = 16
)

var authorizers = []string{
	"standard", "StandardAuthorizer", "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer",
}

func (d *draft) betweenNodesKeys() []key {
	return []key{
		{
			name: clusterSecretKey, optional: true, value: clusterSecret(&d.ClusterSecret),
			doc: "A random text, the same on every node, from which they derive mutual TLS for all that passes between them. They then need no certificates, logins or listeners of their own. Kafka has no such key.",
		},
		{
			name: clusterSecretKey + fileSuffix, optional: true, value: line{new(string)},
			doc: "A file that holds `cluster.secret`. Spaces and line ends around it do not count.",
		},
		{
			name: alternateKey, optional: true, value: clusterSecret(&d.AlternateSecret),
			doc: "A second secret that is accepted from other nodes, so that a cluster can change its secret one node at a time.",
		},
		{
			name: alternateKey + fileSuffix, optional: true, value: line{new(string)},
			doc: "A file that holds `cluster.secret.alternate`.",
		},
		{
			name: "sasl.mechanism.inter.broker.protocol", optional: true, value: mechanism(&d.interBrokerMechanism),
			doc: "How this node logs in to the inter-broker listener of others. If it is not set, it is the first enabled mechanism for which the node has credentials.",
		},
		{
			name: "sasl.mechanism.controller.protocol", optional: true, value: mechanism(&d.controllerMechanism),
			doc: "The same, for the first of `controller.listener.names`.",
		},
	}
}

func mechanism(to *string) value {
	return upperCase{oneOf(to, append(slices.Clone(mechanisms), gssapi)...)}
}

func clusterSecret(to *Secret) value {
	const remedy = "make one with: openssl rand -hex 32"
	return secretValue{fmt.Sprint(minSecretBytes, " characters or more"), func(text string) error {
		if len(text) < minSecretBytes {
			return fmt.Errorf("must have at least %d characters; %s", minSecretBytes, remedy)
		}
		if strings.ContainsFunc(text, unicode.IsControl) {
			return errors.New("must be one line of text; " + remedy)
		}
		*to = Secret(text)
		return nil
	}}
}

func (d *draft) loginKeys() []key {
	return []key{
		{
			name: firstUsersKey, optional: true, value: secretValue{"NAME=PASSWORD, ...", d.setFirstUsers},
			doc: "The SCRAM users of a cluster that has none yet. Commas part them, unless each has its own line. Kafka takes these from its format step.",
		},
		{
			name: firstUsersKey + fileSuffix, optional: true, value: line{new(string)},
			doc: "A file that holds `sasl.scram.initial.users`, one to a line. Here a password may have commas, and a line that starts with `#` is a comment.",
		},
		{
			name: jaasFileKey, optional: true, value: line{&d.jaasFile},
			doc: "A JAAS file, whose section `NAME.KafkaServer`, or else `KafkaServer`, serves a listener that has no `sasl.jaas.config`. Kafka takes this from `-D` in `KAFKA_OPTS`, and so does klamm.",
		},
		{
			name: "connections.max.login.ms", def: "10000", value: millis(&d.LoginTimeout, 1, maxInt),
			doc: "How long a connection has for its TLS handshake and its login together. Kafka has no such key.",
		},
		{
			name: "connection.failed.authentication.delay.ms", def: "100", value: millis(&d.FailedLoginDelay, 0, maxInt),
			doc: "How long the answer to a failed login is held back.",
		},
	}
}

// misreadUser finds what would become part of a name or a password against its author's will: quotes, a comment, or
// the form that Kafka's format step takes.
var misreadUser = regexp.MustCompile(`^[^=]*["'“‘]|=\s*["'“‘].*["'”’]$|\s(#|//)|^SCRAM-SHA-`)

func (d *draft) setFirstUsers(text string) error {
	items := strings.Split(text, ",")
	if strings.ContainsAny(text, "\r\n") || d.IsSet(firstUsersKey+fileSuffix) {
		items = strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	}
	users := map[string]Secret{}
	for _, item := range items {
		if item = strings.TrimSpace(item); item == "" || item[0] == '#' {
			continue
		}
		name, password, _ := strings.Cut(item, "=")
		name, password = strings.TrimSpace(name), strings.TrimSpace(password)
		if _, twice := users[name]; twice || name == "" || password == "" || misreadUser.MatchString(item) {
			return fmt.Errorf("must be NAME=PASSWORD for each user, once and with no quotes or comment, which entry %d is not", len(users)+1)
		}
		users[name] = Secret(password)
	}
	if len(users) == 0 && d.IsSet(firstUsersKey+fileSuffix) {
		return errors.New("has no user in its file; write NAME=PASSWORD there, or remove the setting")
	}
	d.FirstUsers = users
	return nil
}

func (d *draft) aclKeys() []key {
	return []key{
		{
			name: authorizerKey, value: then{line{new(string)}, d.setAuthorizer},
			doc: "`standard` turns ACLs on, as does the name of Kafka's `StandardAuthorizer` or of its older `AclAuthorizer`. If it is empty, every client may do everything.",
		},
		{
			name: superUsersKey, value: then{line{new(string)}, d.setSuperUsers},
			doc: "The principals that no ACL binds, with semicolons between: `User:admin;User:CN=node1,O=Example`.",
		},
		{
			name: "allow.everyone.if.no.acl.found", def: "false", value: boolean{&d.ACLs.AllowIfNoACL},
			doc: "Open to everyone a resource that has no ACL at all. Otherwise only super users reach it.",
		},
	}
}

func (d *draft) setAuthorizer(text string) error {
	if text != "" && !slices.Contains(authorizers, text) {
		return fmt.Errorf("cannot be honoured, because %s; for ACLs as Kafka has them, use standard or %s", noJava, authorizers[2])
	}
	d.ACLs.Enabled = text != ""
	return nil
}

var commaBetweenUsers = regexp.MustCompile(`[, ]User:`)

func (d *draft) setSuperUsers(text string) error {
	var users []string
	for user := range strings.SplitSeq(text, ";") {
		if user = strings.TrimSpace(user); user == "" {
			continue
		}
		if kind, name, _ := strings.Cut(user, ":"); kind == "" || name == "" || commaBetweenUsers.MatchString(user) {
			return errors.New("must be User:NAME with semicolons between, such as User:admin;User:CN=node1,O=Example")
		}
		users = append(users, user)
	}
	d.ACLs.SuperUsers = users
	return nil
}

func (d *draft) quotaKeys() []key {
	const (
		maxWindows = 1000
		day        = 24 * 60 * 60
	)
	return []key{
		{
			name: "quota.window.num", def: "11", value: number(&d.Quotas.Windows, 1, maxWindows),
			doc: "How many windows a client's bytes and request time are measured over. More allow longer bursts.",
		},
		{
			name: "quota.window.size.seconds", def: "1", value: duration(&d.Quotas.Window, time.Second, 1, day),
			doc: "The length of each.",
		},
		{
			name: "controller.quota.window.num", def: "11", value: number(&d.Quotas.MutationWindows, 1, maxWindows),
			doc: "How many windows the partitions that a client creates and deletes are measured over.",
		},
		{
			name: "controller.quota.window.size.seconds", def: "1", value: duration(&d.Quotas.MutationWindow, time.Second, 1, day),
			doc: "The length of each.",
		},
	}
}
