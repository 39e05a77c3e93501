package config

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/jaas"
)

const (
	mechanismsKey = "sasl.enabled.mechanisms"
	jaasKey       = "sasl.jaas.config"
	gssapi        = "GSSAPI"
	noKerberos    = "klamm has no Kerberos (GSSAPI)"

	// securityPackage is where Kafka keeps the classes whose work is built in here.
	securityPackage = "org.apache.kafka.common.security."
)

var mechanisms = []string{Plain, SCRAMSHA256, SCRAMSHA512, OAuthBearer}

// keys are those that a listener's mechanisms share.
func (s *SASL) keys() []key {
	return withOwnNames([]key{
		{
			name: mechanismsKey, optional: true, value: list{strings.Join(mechanisms, ", "), s.setMechanisms},
			doc: "The ways of logging in. If it is not set, they are both SCRAMs, with PLAIN if a JAAS entry has its module, and OAUTHBEARER if an issuer or its keys are named. GSSAPI, which is Kafka's default, stops the start if it is alone, and is left out with a warning if it is not.",
		},
		{
			name: "sasl.server.max.receive.size", def: "524288", value: number(&s.MaxReceiveBytes, 1024, maxInt),
			doc: "The largest request before a login.",
		},
	})
}

func (s *SASL) setMechanisms(names []string) error {
	names = splitList(strings.ToUpper(strings.Join(names, ",")))
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return name != gssapi && !slices.Contains(mechanisms, name) }) {
		return errors.New("must be some of " + strings.Join(mechanisms, ", ") + ", with commas between")
	}
	s.Mechanisms = names
	return nil
}

// A mechanismDraft is the settings of one mechanism of one listener, being resolved.
type mechanismDraft struct {
	modules   []jaas.Module
	maxReauth time.Duration

	oauth                  OAuth
	anyIssuer, anyAudience bool
	client                 Login
}

func (m *mechanismDraft) keys() []key {
	return withOwnNames([]key{
		{
			name: jaasKey, optional: true, value: secretValue{"a JAAS entry", m.setModules},
			doc: "PLAIN's users, as `user_NAME=\"PASSWORD\"`, and the `username` and `password` with which this node logs in to others. With no mechanism in its name, which Kafka ignores, it counts only if the JAAS file has no section for the listener.",
		},
		{
			name: "connections.max.reauth.ms", def: "0", value: millis(&m.maxReauth, 0, maxLong),
			doc: "How long a login lasts. A client that has not logged in again by then is cut off. 0 is for ever.",
		},
		stockKey("sasl.server.callback.handler.class", "plain.internals.PlainServerCallbackHandler", "scram.internals.ScramServerCallbackHandler",
			"oauthbearer.OAuthBearerValidatorCallbackHandler", "oauthbearer.secured.OAuthBearerValidatorCallbackHandler"),
		stockKey("sasl.login.callback.handler.class", "authenticator.AbstractLogin$DefaultLoginCallbackHandler",
			"oauthbearer.OAuthBearerLoginCallbackHandler", "oauthbearer.secured.OAuthBearerLoginCallbackHandler"),
		stockKey("sasl.client.callback.handler.class", "authenticator.SaslClientCallbackHandler", "oauthbearer.internals.OAuthBearerSaslClientCallbackHandler"),
		stockKey("sasl.login.class", "authenticator.DefaultLogin", "oauthbearer.internals.OAuthBearerRefreshingLogin"),
	})
}

func (m *mechanismDraft) setModules(text string) (err error) {
	if text == "" {
		return nil
	}
	if m.modules, err = jaas.Parse(text); err != nil {
		return fmt.Errorf("is not a JAAS entry: %w", err)
	}
	return nil
}

func (m *mechanismDraft) oauthKeys() []key {
	return withOwnNames([]key{
		{
			name: "sasl.oauthbearer.expected.issuer", optional: true, value: line{&m.oauth.Issuer},
			doc: "The `iss` that a token must have.",
		},
		{
			name: "sasl.oauthbearer.expected.audience", value: list{"NAME, ...", keep(&m.oauth.Audiences)},
			doc: "A token's `aud` must have one of these.",
		},
		{
			name: "sasl.oauthbearer.jwks.endpoint.url", optional: true, value: webAddress(&m.oauth.JWKSURL, "https", "http", "file"),
			doc: "Where the issuer's keys are. If it is not set, OpenID Connect discovery on the issuer finds them, which Kafka does not do.",
		},
		{
			name: "sasl.oauthbearer.jwks.endpoint.refresh.ms", def: "3600000", value: millis(&m.oauth.Refresh, 1, maxLong),
			doc: "How long the issuer's keys are used before they are fetched again.",
		},
		{
			name: "sasl.oauthbearer.sub.claim.name", def: "sub", value: line{&m.oauth.SubjectClaim},
			doc: "The claim that names the user.",
		},
		{
			name: "sasl.oauthbearer.clock.skew.seconds", def: "30", value: duration(&m.oauth.ClockSkew, time.Second, 0, maxInt),
			doc: "How far the issuer's clock may be from this node's.",
		},
		{
			name: "sasl.oauthbearer.allow.unverified.issuer", def: "false", value: boolean{&m.anyIssuer},
			doc: "Start with no expected issuer, and take any token that the keys have signed.",
		},
		{
			name: "sasl.oauthbearer.allow.unverified.audience", def: "false", value: boolean{&m.anyAudience},
			doc: "Start with no expected audience, and take tokens that were issued for other services too.",
		},
		{
			name: "sasl.oauthbearer.token.endpoint.url", optional: true, value: webAddress(&m.client.TokenURL, "https", "http"),
			doc: "Where this node gets the token with which it logs in to others.",
		},
		{
			name: "sasl.oauthbearer.client.credentials.client.id", optional: true, value: line{&m.client.Username},
			doc: "This node's client id there. If it is not set, it is the JAAS option `clientId`.",
		},
		{
			name: "sasl.oauthbearer.client.credentials.client.secret", optional: true, value: password(&m.client.Password),
			doc: "This node's client secret there. If it is not set, it is the JAAS option `clientSecret`.",
		},
		{
			name: "sasl.oauthbearer.scope", optional: true, value: line{&m.client.Scope},
			doc: "The scope that this node asks for. If it is not set, it is the JAAS option `scope`.",
		},
		stockKey("sasl.oauthbearer.jwt.validator.class", "oauthbearer.DefaultJwtValidator", "oauthbearer.BrokerJwtValidator"),
		stockKey("sasl.oauthbearer.jwt.retriever.class", "oauthbearer.DefaultJwtRetriever", "oauthbearer.ClientCredentialsJwtRetriever"),
	})
}

// webAddress is empty, or a URL with one of the schemes.
func webAddress(to *string, schemes ...string) value {
	return then{line{to}, func(text string) error {
		u, err := url.Parse(text)
		if text != "" && (err != nil || !slices.Contains(schemes, u.Scheme) || u.User != nil || (u.Host == "" && u.Scheme != "file")) {
			return fmt.Errorf("must be a URL with no user or password, whose scheme is %s", strings.Join(schemes, " or "))
		}
		return nil
	}}
}

// stockKey is one that names a Java class, and takes those of Kafka's own whose work is built in.
func stockKey(name string, classes ...string) key {
	var short []string
	for _, class := range classes {
		short = append(short, simpleName(class))
	}
	short = slices.Compact(short)
	check := func(text string) error {
		class, isKafkas := strings.CutPrefix(text, securityPackage)
		if text != "" && (!isKafkas || !slices.Contains(classes, class)) {
			return fmt.Errorf("cannot be honoured, because %s; it does the work of Kafka's %s if the setting is removed", noJava, strings.Join(short, " and "))
		}
		return nil
	}
	return key{
		name: name, optional: true, value: then{line{new(string)}, check},
		doc: "May be the full name of Kafka's `" + strings.Join(short, "` or `") + "`, whose work is built in. Any other class stops the start.",
	}
}

func simpleName(class string) string { return class[strings.LastIndexByte(class, '.')+1:] }
