package rig

import (
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The secured listeners, each named for its protocol.
const (
	SSL           = "SSL"
	SASLPlaintext = "SASL_PLAINTEXT"
	SASLSSL       = "SASL_SSL"
)

const (
	kafkaSecurity   = "org.apache.kafka.common.security."
	scramIterations = 4096

	// protocolMap has every listener that the rig makes.
	protocolMap = "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL"
)

// Security gives a broker secured listeners beside its plaintext one, from the same settings for klamm and for Kafka.
// The zero value gives none.
type Security struct {
	// Keystore is a PEM file with the broker's key and its certificate for 127.0.0.1. It turns TLS on.
	Keystore string
	// Truststore is a PEM file of authorities. With it, the SSL listener asks clients for a certificate.
	Truststore string
	// Users maps names to passwords, for PLAIN and both SCRAMs. Neither may hold a quote or a backslash.
	Users map[string]string
	// JWKSURL turns OAUTHBEARER on, for tokens of Issuer that are meant for Audience.
	JWKSURL, Issuer, Audience string
	// ACLs turns the StandardAuthorizer on. User:ANONYMOUS is a super user, since the rig and the nodes
	// use plaintext; so is a client of the SSL listener that shows no certificate.
	ACLs bool
	// SuperUsers are further ones, such as "User:admin".
	SuperUsers []string
}

func (s Security) mechanisms() (names []string) {
	if len(s.Users) > 0 {
		names = append(names, "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
	}
	if s.JWKSURL != "" {
		names = append(names, "OAUTHBEARER")
	}
	return names
}

// chooseAddrs returns a free address for each listener that s makes possible.
func (s Security) chooseAddrs() (addrs map[string]string, err error) {
	addrs = map[string]string{}
	tls, sasl := s.Keystore != "", s.mechanisms() != nil
	for name, wanted := range map[string]bool{SSL: tls, SASLPlaintext: sasl, SASLSSL: tls && sasl} {
		if !wanted {
			continue
		}
		if addrs[name], err = FreeAddr(); err != nil {
			return nil, err
		}
	}
	return addrs, nil
}

// clientListeners returns the broker's listeners for clients, as NAME://HOST:PORT with commas between.
func (b *Broker) clientListeners() string {
	list := []string{"PLAINTEXT://" + b.Addr}
	for _, name := range slices.Sorted(maps.Keys(b.Secured)) {
		list = append(list, name+"://"+b.Secured[name])
	}
	return strings.Join(list, ",")
}

// settings returns the settings for a node with the given secured listeners, and the overrides over them.
func (s Security) settings(listeners, overrides map[string]string) map[string]string {
	all := map[string]string{}
	if s.Keystore != "" {
		all["ssl.keystore.type"], all["ssl.keystore.location"] = "PEM", s.Keystore
	}
	if s.Truststore != "" {
		all["ssl.truststore.type"], all["ssl.truststore.location"] = "PEM", s.Truststore
		all["ssl.client.auth"] = "requested"
	}
	for name := range listeners {
		if name != SSL {
			s.addSASL(all, "listener.name."+strings.ToLower(name)+".")
		}
	}
	if s.ACLs {
		all["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
		all["super.users"] = strings.Join(append([]string{"User:ANONYMOUS"}, s.SuperUsers...), ";")
	}
	maps.Copy(all, overrides)
	return all
}

func (s Security) addSASL(settings map[string]string, prefix string) {
	settings["sasl.enabled.mechanisms"] = strings.Join(s.mechanisms(), ",")
	if len(s.Users) > 0 {
		var users strings.Builder
		for _, name := range slices.Sorted(maps.Keys(s.Users)) {
			fmt.Fprintf(&users, ` user_%s="%s"`, name, s.Users[name])
		}
		settings[prefix+"plain.sasl.jaas.config"] = kafkaSecurity + "plain.PlainLoginModule required" + users.String() + ";"
		settings[prefix+"scram-sha-256.sasl.jaas.config"] = kafkaSecurity + "scram.ScramLoginModule required;"
		settings[prefix+"scram-sha-512.sasl.jaas.config"] = kafkaSecurity + "scram.ScramLoginModule required;"
	}
	if s.JWKSURL != "" {
		settings[prefix+"oauthbearer.sasl.jaas.config"] = kafkaSecurity + "oauthbearer.OAuthBearerLoginModule required;"
		settings[prefix+"oauthbearer.sasl.server.callback.handler.class"] = kafkaSecurity + "oauthbearer.OAuthBearerValidatorCallbackHandler"
		settings["sasl.oauthbearer.jwks.endpoint.url"] = s.JWKSURL
		settings["sasl.oauthbearer.expected.issuer"] = s.Issuer
		settings["sasl.oauthbearer.expected.audience"] = s.Audience
	}
}

// addUsers gives each user both SCRAM credentials, and returns once all the brokers have them.
func (s Security) addUsers(ctx context.Context, brokers ...*Broker) error {
	if len(s.Users) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for i, digest := range []func() hash.Hash{sha256.New, sha512.New} { // A request may name a user only once.
		if err := s.upsert(ctx, brokers[0].Addr, int8(i+1), digest); err != nil {
			return fmt.Errorf("add the SCRAM users: %w", err)
		}
	}
	for _, b := range brokers {
		if err := b.await(ctx, s.checkUsers); err != nil {
			return err
		}
	}
	return nil
}

func (s Security) upsert(ctx context.Context, addr string, mechanism int8, digest func() hash.Hash) error {
	req := new(kmsg.AlterUserSCRAMCredentialsRequest)
	for name, password := range s.Users {
		salt := []byte(rand.Text())
		salted, err := pbkdf2.Key(digest, password, salt, scramIterations, digest().Size())
		if err != nil {
			return err
		}
		req.Upsertions = append(req.Upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			Name: name, Mechanism: mechanism, Iterations: scramIterations, Salt: salt, SaltedPassword: salted,
		})
	}
	resp, err := Ask[*kmsg.AlterUserSCRAMCredentialsResponse](ctx, addr, req)
	for _, result := range resp.Results {
		err = errors.Join(err, kerr.ErrorForCode(result.ErrorCode))
	}
	return err
}

func (s Security) checkUsers(ctx context.Context, addr string) error {
	resp, err := Ask[*kmsg.DescribeUserSCRAMCredentialsResponse](ctx, addr, new(kmsg.DescribeUserSCRAMCredentialsRequest))
	if err != nil {
		return err
	}
	for name := range s.Users {
		if !slices.ContainsFunc(resp.Results, func(r kmsg.DescribeUserSCRAMCredentialsResponseResult) bool {
			return r.User == name && len(r.CredentialInfos) == 2
		}) {
			return fmt.Errorf("it lacks the SCRAM credentials of %q", name)
		}
	}
	return nil
}
