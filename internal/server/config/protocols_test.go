package config

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/klamm-io/klamm/internal/keystore"
)

const (
	plainModule  = securityPackage + "plain.PlainLoginModule required "
	scramModule  = securityPackage + "scram.ScramLoginModule required "
	bearerModule = securityPackage + "oauthbearer.OAuthBearerLoginModule required "

	onSSL   = "listeners=SSL://localhost:1\nssl.keystore.location=k\n"
	onSASL  = "listeners=SASL_PLAINTEXT://localhost:1\n"
	forSASL = "listener.name.sasl_plaintext."
	joining = "cluster.join=localhost:2\n"
	withACL = "authorizer.class.name=standard\nsuper.users=User:a\n"
	bearer  = onSASL + "sasl.oauthbearer.expected.issuer=https://id.example\nsasl.oauthbearer.expected.audience=a, b\n"
)

// loadText loads a properties file.
func loadText(t *testing.T, text string, env ...string) (*Config, []Notice, error) {
	t.Helper()
	return Load(Sources{File: writeFile(t, []byte(text)), Env: env})
}

func withText(t *testing.T, text string, env ...string) *Config {
	t.Helper()
	c, _, err := loadText(t, text, env...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestSecuredNodeLoadsAsKafkaUsersWriteIt(t *testing.T) {
	text, err := readText("testdata/secured.properties")
	if err != nil {
		t.Fatal(err)
	}
	c, notices, err := loadText(t, text)
	if log := logged(t, notices); err != nil || strings.Contains(log, "WARN") {
		t.Fatal(err, log)
	}
	clients, brokers, controllers := c.Listeners[0], c.Listeners[1], c.Listeners[2]
	wantEqual(t, clients.TLS, &TLS{
		Keystore:   keystore.Source{Type: "PKCS12", Location: "/keys/public.p12", Password: "storé #1"},
		Truststore: keystore.Source{Location: "/keys/trust.jks"},
		MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS13, VerifyHost: true, PrincipalRules: `RULE:^CN=(.*?),.*$/$1/L,DEFAULT`,
	})
	wantEqual(t, clients.SASL, &SASL{
		Mechanisms: []string{Plain, SCRAMSHA512}, PlainUsers: map[string]Secret{"ann": "a;b", "bob": `c"d`},
		MaxReauth: time.Hour, ReauthByMechanism: map[string]time.Duration{Plain: time.Minute}, MaxReceiveBytes: 512 << 10,
	})
	if clients.SASL.ReauthOf(Plain) != time.Minute || clients.SASL.ReauthOf(SCRAMSHA512) != time.Hour {
		t.Error("a mechanism does not have its own time to log in again")
	}
	wantEqual(t, c.InterBroker, Dialing{Listener: "BROKERS", TLS: brokers.TLS, Login: &Login{Mechanism: SCRAMSHA512, Username: "node", Password: "n0de"}})
	wantEqual(t, c.ToControllers, Dialing{Listener: "CONTROLLER", TLS: controllers.TLS})
	wantEqual(t, controllers.TLS.ClientAuth, tls.RequireAndVerifyClientCert)
	wantEqual(t, controllers.TLS.Keystore.Location, "/keys/node.p12")
	wantEqual(t, c.ACLs, ACLs{Enabled: true, SuperUsers: []string{"User:node", "User:CN=node1,O=Example Ltd"}})
	wantEqual(t, c.Quotas, Quotas{Windows: 5, Window: time.Second, MutationWindows: 11, MutationWindow: time.Second})
}

func TestSuitesAndProtocolsNarrowTheVersions(t *testing.T) {
	const v12, v13, gcm = tls.VersionTLS12, tls.VersionTLS13, "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"
	for text, want := range map[string][]uint16{
		"ssl.enabled.protocols=":                                                 {v12, v13},
		"ssl.enabled.protocols=TLSv1.3":                                          {v13, v13},
		"ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1":                            {v12, v12},
		"ssl.cipher.suites=TLS_AES_256_GCM_SHA384":                               {v13, v13},
		"ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA," + gcm:                      {v12, v12, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384},
		"ssl.cipher.suites=TLS_CHACHA20_POLY1305_SHA256, " + gcm:                 {v12, v13, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384},
		"ssl.enabled.protocols=TLSv1.2\n" + forSSL + "enabled.protocols=TLSv1.3": {v13, v13},
	} {
		got := withText(t, onSSL+text).Listeners[0].TLS
		if !slices.Equal(append([]uint16{got.MinVersion, got.MaxVersion}, got.CipherSuites...), want) {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

const forSSL = "listener.name.ssl.ssl."

func TestSASLListenerAsksForCertificatesOnlyUnderItsOwnName(t *testing.T) {
	const text = "listeners=SASL_SSL://:1\nssl.keystore.key=k\nssl.client.auth=required\n"
	wantEqual(t, withText(t, text).Listeners[0].TLS.ClientAuth, tls.NoClientCert)
	wantEqual(t, withText(t, text+"listener.name.sasl_ssl.ssl.client.auth=Requested").Listeners[0].TLS.ClientAuth, tls.VerifyClientCertIfGiven)
}

func TestMechanismsFollowTheOtherSettingsUnlessListed(t *testing.T) {
	for text, want := range map[string][]string{
		onSASL: {SCRAMSHA256, SCRAMSHA512},
		bearer: {SCRAMSHA256, SCRAMSHA512, OAuthBearer},
		onSASL + "sasl.jaas.config=" + plainModule + "user_a=b;":                                  {SCRAMSHA256, SCRAMSHA512, Plain},
		onSASL + "sasl.enabled.mechanisms=GSSAPI,plain\n" + forSASL + "gssapi.sasl.jaas.config=x": {Plain},
	} {
		wantEqual(t, withText(t, text).Listeners[0].SASL.Mechanisms, want)
	}
}

func TestJAASEntriesHaveKafkasPrecedence(t *testing.T) {
	entry := func(user string) string { return plainModule + "user_" + user + "=x;" }
	file := func(text string) string {
		return "KAFKA_OPTS=-Xmx1g -Djava.security.auth.login.config=" + writeFile(t, []byte(text)) + " -Da=b"
	}
	bare := onSASL + "sasl.jaas.config=" + entry("bare") + "\n"
	server := "KafkaServer { " + kerberosModule + " required; " + entry("server") + " };"
	for want, c := range map[string]*Config{
		"bare":     withText(t, bare, file("KafkaClient { Other required; };")),
		"server":   withText(t, bare+"sasl.enabled.mechanisms=PLAIN", file(server)),
		"listener": withText(t, bare, file(server+"sasl_plaintext.KafkaServer { "+entry("listener")+" };")),
		"own":      withText(t, bare+"sasl.enabled.mechanisms=PLAIN\n"+forSASL+"plain.sasl.jaas.config="+entry("own"), file(server)),
	} {
		wantEqual(t, c.Listeners[0].SASL.PlainUsers, map[string]Secret{want: "x"})
	}
	withText(t, "", "KAFKA_OPTS=-Djava.security.auth.login.config=testdata/missing") // It is meant for Kafka's tools.
	for text, want := range map[string]string{
		"KafkaServer { " + plainModule + `user_a="SECRET };`:      "line 1, column",
		"KafkaServer { " + plainModule + `user_a="${SECRET}"; };`: "placeholder",
		"KafkaServer { com.example.Ldap required; };":             "Java plug-ins",
		server: "no Kerberos",
	} {
		_, _, err := loadText(t, onSASL, file(text))
		wantError(t, text, err, want)
		wantNoSecret(t, err)
	}
}

func TestNodeLogsInToOthersWithWhatItHas(t *testing.T) {
	const tokens = "sasl.oauthbearer.token.endpoint.url=https://id.example/token\n"
	for text, want := range map[string]*Login{
		onSASL: nil,
		onSASL + "sasl.mechanism.inter.broker.protocol=GSSAPI":                                          nil,
		onSASL + joining + "cluster.secret=0123456789abcdef":                                            nil,
		onSASL + joining + forSASL + "plain.sasl.jaas.config=" + plainModule + "username=a password=b;": {Mechanism: Plain, Username: "a", Password: "b"},
		bearer + joining + tokens + "sasl.oauthbearer.scope=s\n" + forSASL + "oauthbearer.sasl.jaas.config=" + bearerModule + "clientId=a clientSecret=b scope=t;": {
			Mechanism: OAuthBearer, Username: "a", Password: "b", TokenURL: "https://id.example/token", Scope: "s",
		},
	} {
		c := withText(t, text)
		wantEqual(t, c.InterBroker.Login, want)
		wantEqual(t, c.ToControllers, c.InterBroker)
	}
}

func TestNodesDialListenersThatTheyLackThemselves(t *testing.T) {
	const shared = "controller.quorum.voters=1@a:1\ncontroller.listener.names=C\nlistener.security.protocol.map=C:SASL_SSL,B:SSL\n" +
		"ssl.keystore.location=k\nlistener.name.b.ssl.truststore.location=t\nsasl.jaas.config=" + scramModule + "username=a password=b;\n"
	broker := withText(t, shared+"process.roles=broker\nnode.id=2\nlisteners=B://:1\nsasl.mechanism.controller.protocol=SCRAM-SHA-512")
	if d := broker.ToControllers; d.Listener != "C" || d.TLS == nil || d.Login.Mechanism != SCRAMSHA512 {
		t.Errorf("a broker dials its controllers with %+v", d)
	}
	const controller = shared + "process.roles=controller\nlisteners=C://:1\n"
	if d := withText(t, controller+"inter.broker.listener.name=B").InterBroker; d.Listener != "B" || d.TLS.Truststore.Location != "t" || d.Login != nil {
		t.Errorf("a controller dials brokers with %+v", d)
	}
	wantEqual(t, withText(t, controller).InterBroker.Listener, "C")
}

func TestInterBrokerListenerIsChosenAsInKafka(t *testing.T) {
	const text = "listeners=A://:1,PLAINTEXT://:2,B://:3\nlistener.security.protocol.map=A:PLAINTEXT,B:SASL_PLAINTEXT\n"
	for more, want := range map[string]string{"": "PLAINTEXT", "security.inter.broker.protocol=SASL_PLAINTEXT": "B", "inter.broker.listener.name=a": "A"} {
		wantEqual(t, withText(t, text+more).InterBrokerListener, want)
	}
}

func TestStockClassesOfKafkaAreAccepted(t *testing.T) {
	_, notices, err := loadText(t, bearer+withACL+
		"principal.builder.class="+securityPackage+"authenticator.DefaultKafkaPrincipalBuilder\n"+
		forSASL+"oauthbearer.sasl.server.callback.handler.class="+securityPackage+"oauthbearer.secured.OAuthBearerValidatorCallbackHandler\n"+
		forSASL+"oauthbearer.sasl.login.callback.handler.class="+securityPackage+"oauthbearer.OAuthBearerLoginCallbackHandler")
	if err != nil || len(notices) > 0 {
		t.Error(err, notices)
	}
	for _, name := range authorizers {
		wantEqual(t, withText(t, "authorizer.class.name="+name).ACLs.Enabled, true)
	}
}

func TestSecuritySettingsThatStopTheStart(t *testing.T) {
	const unsecured = securityPackage + "oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler"
	for _, test := range [][2]string{
		{"authorizer.class.name=com.example.Ranger", "Java plug-ins"},
		{"authorizer.class.nam=standard", "too like authorizer.class.name"},
		{"SSL_CLIENT_AUTH=required", "too like ssl.client.auth"},
		{"super.users=admin", "User:NAME"},
		{"super.users=User:a,User:b", "semicolons"},
		{"principal.builder.class=com.example.Mine", "Java plug-ins"},
		{"delegation.token.secret.key=SECRET", "no delegation tokens"},
		{"listener.name.ssl.ssl.provider=FIPS", "Java plug-ins"},
		{"ssl.keystore.type=PKCS11", "JKS, PKCS12 or PEM"},
		{"ssl.enabled.protocols=TLSv1.1", "TLSv1.2, TLSv1.3"},
		{"ssl.cipher.suites=ECDHE-RSA-AES256-GCM-SHA384", "Java's names"},
		{"ssl.endpoint.identification.algorithm=none", "https, or empty"},
		{onSSL + "ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA", "no suite that klamm offers"},
		{onSSL + "listener.name.sssl.ssl.client.auth=required", "names no listener"},
		{onSSL + forSSL + "client.auht=required", "too like listener.name.ssl.ssl.client.auth"},
		{onSSL + "listener.name.ssl.max.connections.per.ip=1", "cannot be set for only listener.name.ssl"},
		{onSSL + "security.inter.broker.protocol=PLAINTEXT", "none for brokers with that protocol"},
		{onSSL + "security.inter.broker.protocol=SASL_SSL\ninter.broker.listener.name=SSL", "keep one"},
		{onSSL + "listeners=SSL://:1,C://:2\ncontroller.listener.names=C", "others are secured"},
		{onSASL + "sasl.enabled.mechanisms=GSSAPI", "no Kerberos"},
		{onSASL + "sasl.kerberos.service.name=kafka", "no Kerberos"},
		{onSASL + "sasl.enabled.mechanisms=SCRAM", "must be some of"},
		{onSASL + "sasl.enabled.mechanisms=OAUTHBEARER", "no unsecured tokens"},
		{onSASL + forSASL + "oauthbearer.sasl.server.callback.handler.class=" + unsecured, "Java plug-ins"},
		{onSASL + "sasl.oauthbearer.jwks.endpoint.url=https://id.example", "allow.unverified.issuer"},
		{onSASL + "sasl.oauthbearer.jwks.endpoint.url=https://a:SECRET@id.example", "no user or password"},
		{bearer + "sasl.oauthbearer.expected.audience=", "allow.unverified.audience"},
		{bearer + "sasl.oauthbearer.expected.issuer=acme", "set sasl.oauthbearer.jwks.endpoint.url"},
		{onSASL + forSASL + "plain.sasl.jaas.config=" + scramModule + "password=SECRET;", "must name " + loginModules[Plain]},
		{onSASL + forSASL + "plain.sasl.jaas.config=" + plainModule + "\n user_a=\"SECRET\";", "must end in \\"},
		{onSASL + forSASL + "plain.sasl.jaas.config=" + plainModule + `user_a="";`, "lacks a name or a password"},
		{onSASL + "sasl.jaas.config=" + scramModule + "password=SECRET tokenauth=true;", "no delegation tokens"},
		{onSASL + joining, "no credentials; give a username and a password in " + forSASL + "scram-sha-256.sasl.jaas.config, or set cluster.secret"},
		{onSASL + joining + "sasl.mechanism.inter.broker.protocol=PLAIN", "which sasl.enabled.mechanisms lacks"},
		{onSASL + joining + "sasl.mechanism.inter.broker.protocol=GSSAPI", "no Kerberos"},
		{"cluster.join=kafka.example:1", "the same cluster.secret"},
		{"cluster.secret=", "at least 16"},
		{"cluster.secret=SECRET", "at least 16"},
		{"cluster.secret=${SECRET_OF_THE_CLUSTER}", "placeholder"},
		{"cluster.secret=SECRET\ncluster.secret.file=f", "both set"},
		{"cluster.secret.file=testdata/missing", "testdata/missing"},
		{"cluster.secret.alternate=SECRETSECRETSECRET", "but cluster.secret is not"},
		{"sasl.scram.initial.users=a=b,SECRET", "entry 2"},
		{"sasl.scram.initial.users=SCRAM-SHA-256=[name=a,password=SECRET]", "entry 1"},
		{`sasl.scram.initial.users=a="SECRET"`, "no quotes"},
		{"sasl.scram.initial.users=a=SECRET # Ann's", "no quotes or comment"},
		{"max.connections.per.ip=0", "lets nobody in"},
		{"max.connections.per.ip.overrides=10.0.0.1", "HOST:COUNT"},
		{"num.partitions=3\\\nssl.key.password=SECRET", "whole number"},
	} {
		_, _, err := loadText(t, test[0])
		wantError(t, test[0], err, test[1])
		wantNoSecret(t, err)
	}
	_, _, err := Load(Sources{File: writeFile(t, []byte(onSASL)), Listen: "0.0.0.0:1"})
	wantError(t, "--listen", err, "would replace the secured listener")
}

func TestSetUpsThatOnlyLookSafeGetOneWarning(t *testing.T) {
	const exposed = withACL + "listeners=SASL_PLAINTEXT://:1"
	for _, test := range [][2]string{
		{onSASL, "whoever logs in may do everything"},
		{exposed + "\nsasl.enabled.mechanisms=PLAIN", "use SASL_SSL"},
		{exposed + ",PLAINTEXT://0.0.0.0:2", `without logging in; secure them, or keep them on a network that you trust" about=PLAINTEXT`},
		{exposed + ",SSL://:2\nssl.keystore.location=k", "without logging in"},
		{exposed + "\nsasl.enabled.mechanisms=GSSAPI,SCRAM-SHA-256", "no Kerberos"},
		{exposed + "\nsasl.jaas.config=" + scramModule + "user_a=SECRET;", "only for PLAIN"},
		{exposed + "\n" + forSASL + "oauthbearer.connections.max.reauth.ms=1\nsasl.enabled.mechanisms=SCRAM-SHA-256", "no listener of that name, protocol or mechanism"},
		{withACL + "listeners=SASL_SSL://:1\nssl.keystore.location=k\nssl.client.auth=required", "about=listener.name.sasl_ssl.ssl.client.auth"},
		{withACL + bearer + "sasl.oauthbearer.jwks.endpoint.url=http://id.example/keys", "without TLS"},
		{onSSL + "ssl.cipher.suites=TLS_AES_256_GCM_SHA384", "on or off together"},
		{"ssl.client.auth=required\nsasl.scram.initial.users=a=SECRET", "about=sasl.scram.initial.users,ssl.client.auth"},
		{"super.users=User:a", "until authorizer.class.name is set"},
		{"allow.everyone.if.no.acl.found=false", "until authorizer.class.name is set"},
		{"authorizer.class.name=standard", "no super user"},
		{withACL + "super.users=user:a", "matches nobody"},
	} {
		_, notices, err := loadText(t, test[0])
		log := logged(t, notices)
		if err != nil || len(notices) != 1 || !strings.Contains(log, "WARN") || !strings.Contains(log, test[1]) {
			t.Errorf("%s: want one warning with %q, got %v\n%s", test[0], test[1], err, log)
		}
		wantNoSecret(t, log)
	}
	if _, notices, err := loadText(t, withACL+"listeners=SASL_PLAINTEXT://[::1]:1,PLAINTEXT://localhost:2\nsasl.enabled.mechanisms=PLAIN"); err != nil || len(notices) > 0 {
		t.Errorf("on loopback, got %v, %v", notices, err)
	}
}
