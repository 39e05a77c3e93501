package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/keystore"
	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/testcert"
)

const host = "broker.test"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustMention(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one that mentions %q", err, want)
	}
}

// listener is a store whose files are in a folder, as Kubernetes mounts a secret.
type listener struct {
	*Store
	t   *testing.T
	ca  *testcert.Authority
	cfg config.TLS
	log bytes.Buffer
}

func newListener(t *testing.T, clientAuth tls.ClientAuthType) *listener {
	folder := keystore.Source{Location: t.TempDir()}
	l := &listener{t: t, ca: testcert.NewAuthority(t), cfg: config.TLS{Keystore: folder, Truststore: folder, ClientAuth: clientAuth}}
	l.install(l.issue("first"))
	l.write("ca.crt", l.ca.PEM())
	var err error
	l.Store, err = Open("SSL", &l.cfg, slog.New(slog.NewTextHandler(&l.log, nil)))
	must(t, err)
	return l
}

func (l *listener) issue(name string) *testcert.Leaf {
	return l.ca.Issue(l.t, pkix.Name{CommonName: name}, host)
}

func (l *listener) path(name string) string { return filepath.Join(l.cfg.Keystore.Location, name) }

func (l *listener) write(name string, data []byte) {
	must(l.t, os.WriteFile(l.path(name), data, 0o600))
}

func (l *listener) install(leaf *testcert.Leaf) {
	l.write("tls.key", leaf.KeyPEM(l.t))
	l.write("tls.crt", leaf.ChainPEM())
}

// client shows the leaf, if there is one, whoever has signed it.
func (l *listener) client(leaf *testcert.Leaf) *tls.Config {
	cfg := &tls.Config{RootCAs: l.ca.Pool(), ServerName: host, CurvePreferences: []tls.CurveID{tls.X25519}}
	if leaf != nil {
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(leaf.TLS()), nil }
	}
	return cfg
}

func (l *listener) mustServe(want string) {
	l.t.Helper()
	_, client, err := handshake(l.Server(), l.client(nil))
	must(l.t, err)
	if got := client.PeerCertificates[0].Subject.CommonName; got != want {
		l.t.Fatalf("the listener shows %q, want %q", got, want)
	}
}

func (l *listener) mustHaveLogged(text string, want int) {
	l.t.Helper()
	if got := strings.Count(l.log.String(), text); got != want {
		l.t.Fatalf("%q is logged %d times, want %d:\n%s", text, got, want, &l.log)
	}
}

// eagerConn takes writes at once, as a socket does, so that both ends of a pipe can write together.
type eagerConn struct {
	net.Conn
	writes chan []byte
}

func (c eagerConn) Write(data []byte) (int, error) {
	c.writes <- bytes.Clone(data)
	return len(data), nil
}

// handshake returns what each side saw. The client reads to the end, and so takes any ticket or alert.
func handshake(serverConfig, clientConfig *tls.Config) (server, client tls.ConnectionState, err error) {
	serverEnd, clientEnd := net.Pipe()
	eager := eagerConn{serverEnd, make(chan []byte, 32)}
	var serverErr error
	var wg sync.WaitGroup
	wg.Go(func() {
		for data := range eager.writes {
			_, _ = serverEnd.Write(data) // The client may have given up.
		}
		serverEnd.Close()
	})
	wg.Go(func() {
		conn := tls.Server(eager, serverConfig)
		serverErr = conn.Handshake()
		server = conn.ConnectionState()
		close(eager.writes)
		_, _ = io.Copy(io.Discard, serverEnd) // What a refused client still sends.
	})
	conn := tls.Client(clientEnd, clientConfig)
	_, err = io.ReadAll(conn)
	clientEnd.Close()
	wg.Wait()
	return server, conn.ConnectionState(), errors.Join(err, serverErr)
}

func TestClientAuthDecidesWhoGetsInAndAsWhom(t *testing.T) {
	const refused, app = auth.Principal(""), auth.Principal("User:CN=app")
	for clientAuth, want := range map[tls.ClientAuthType][3]auth.Principal{ // With none, a trusted and a foreign certificate.
		tls.NoClientCert:               {auth.Anonymous, auth.Anonymous, auth.Anonymous},
		tls.RequestClientCert:          {auth.Anonymous, app, refused},
		tls.VerifyClientCertIfGiven:    {auth.Anonymous, app, refused},
		tls.RequireAnyClientCert:       {refused, app, refused},
		tls.RequireAndVerifyClientCert: {refused, app, refused},
	} {
		l := newListener(t, clientAuth)
		name := pkix.Name{CommonName: "app"}
		for i, leaf := range []*testcert.Leaf{nil, l.ca.Intermediate(t).Issue(t, name), testcert.NewAuthority(t).Issue(t, name)} {
			got := refused
			if server, _, err := handshake(l.Server(), l.client(leaf)); err == nil {
				got, err = l.Principal(&server)
				must(t, err)
			}
			if got != want[i] {
				t.Errorf("%v, client %d: got %q, want %q", clientAuth, i, got, want[i])
			}
		}
	}
}

func TestUnusableSettingsAreRefusedAndChangeNothing(t *testing.T) {
	l := newListener(t, tls.NoClientCert)
	keys, missing := l.cfg.Keystore, keystore.Source{Location: l.path("missing.pem")}
	for want, cfg := range map[string]config.TLS{
		"ssl.keystore.location":       {},
		"ssl.truststore.location":     {Keystore: keys, ClientAuth: tls.VerifyClientCertIfGiven},
		"missing.pem":                 {Keystore: keys, Truststore: missing},
		"ssl.principal.mapping.rules": {Keystore: keys, PrincipalRules: "RULE:"},
	} {
		mustMention(t, Check(&cfg), want)
		mustMention(t, l.Update(&cfg), want)
		l.mustServe("first")
	}
}

func TestUpdateAppliesToTheConfigurationInUse(t *testing.T) {
	l := newListener(t, tls.RequireAndVerifyClientCert)
	serving, cfg := l.Server(), l.cfg
	cfg.Keystore = keystore.Source{Location: testcert.File(t, "a.p12", l.issue("second").PKCS12(t, "p")), Password: "p"}
	cfg.PrincipalRules, cfg.MaxVersion = "RULE:CN=(a.*)/$1/U", tls.VersionTLS12
	cfg.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384}
	must(t, l.Update(&cfg))

	server, client, err := handshake(serving, l.client(l.issue("app")))
	must(t, err)
	principal, err := l.Principal(&server)
	must(t, err)
	if principal != "User:APP" || client.CipherSuite != cfg.CipherSuites[0] || client.PeerCertificates[0].Subject.CommonName != "second" {
		t.Errorf("got %s, %s and %s", principal, tls.CipherSuiteName(client.CipherSuite), client.PeerCertificates[0].Subject)
	}
	server, _, err = handshake(serving, l.client(l.issue("other")))
	must(t, err)
	_, err = l.Principal(&server)
	mustMention(t, err, `"CN=other"`)
}

func TestOwnPrincipalFollowsTheRulesButIsNeverAnonymous(t *testing.T) {
	l := newListener(t, tls.NoClientCert)
	for rules, own := range map[string]auth.Principal{
		"DEFAULT": "User:CN=first", "RULE:CN=(.*)/$1/": "User:first", "RULE:^.*/ANONYMOUS/": "", "RULE:other/first/": "",
	} {
		l.cfg.PrincipalRules = rules
		must(t, l.Update(&l.cfg))
		for _, principal := range []auth.Principal{"User:CN=first", "User:first", auth.Anonymous} {
			if got := l.IsOwn(principal); got != (principal == own) {
				t.Errorf("under %s, IsOwn(%q) = %v", rules, principal, got)
			}
		}
	}
}

func TestKeyAndCertificateMayBeReplacedOneAfterTheOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newListener(t, tls.NoClientCert)
		second := l.issue("second")
		l.write("tls.crt", second.ChainPEM())
		for range 3 {
			time.Sleep(lookInterval)
			l.mustServe("first")
		}
		l.mustHaveLogged("do not match", 1)

		l.write("tls.key", second.KeyPEM(t))
		l.mustServe("first") // The next look is not yet due.
		for range 3 {
			time.Sleep(lookInterval)
			l.mustServe("second")
		}
		l.mustHaveLogged("reloaded", 1)
	})
}

func TestSwapOfASymbolicLinkIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newListener(t, tls.NoClientCert)
		swap := func(name string) {
			if err := os.Symlink(filepath.Dir(testcert.File(t, "a.pem", l.issue(name).PEM(t))), l.path("..next")); err != nil {
				t.Skip(err) // Windows wants a privilege.
			}
			must(t, os.Rename(l.path("..next"), l.path("..data")))
		}
		swap("second")
		must(t, os.Symlink(filepath.Join("..data", "a.pem"), l.path("a.pem")))
		must(t, l.Update(&config.TLS{Keystore: keystore.Source{Location: l.path("a.pem")}}))
		swap("third")
		time.Sleep(lookInterval)
		l.mustServe("third")
	})
}

func TestRemovedAuthorityEndsResumedSessionsEvenIfTheKeyStoreIsBad(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		synctest.Test(t, func(t *testing.T) {
			l := newListener(t, tls.RequireAndVerifyClientCert)
			client := l.client(l.issue("app"))
			client.MaxVersion, client.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
			_, _, err := handshake(l.Server(), client)
			must(t, err)
			server, _, err := handshake(l.Server(), client)
			must(t, err)
			if principal, _ := l.Principal(&server); !server.DidResume || principal != "User:CN=app" {
				t.Fatalf("resumed: %v, as %q", server.DidResume, principal)
			}

			must(t, os.Remove(l.path("tls.crt")))
			l.write("ca.crt", testcert.NewAuthority(t).PEM())
			time.Sleep(lookInterval)
			_, _, err = handshake(l.Server(), client)
			mustMention(t, err, "unknown authority")
		})
	}
}

func TestExpiryIsWarnedOfDaily(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		l := newListener(t, tls.NoClientCert)
		l.install(l.ca.Sign(t, &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().Add(8 * day)}, nil))
		for _, step := range []struct {
			wait          time.Duration
			soon, expired int
		}{{5 * day, 0, 0}, {day, 1, 0}, {time.Hour, 1, 0}, {day, 2, 0}, {day, 2, 1}} {
			time.Sleep(step.wait)
			l.fresh()
			l.mustHaveLogged("expires soon", step.soon)
			l.mustHaveLogged("has expired", step.expired)
		}
	})
}

func TestDialerChecksTheAuthorityAndTheHost(t *testing.T) {
	l := newListener(t, tls.NoClientCert)
	ours, foreign := l.cfg.Truststore, keystore.Source{Certificates: string(testcert.NewAuthority(t).PEM())}
	named, byCommonName := l.issue("other.test"), l.ca.Intermediate(t).Issue(t, pkix.Name{CommonName: host})
	for _, c := range []struct {
		server     *testcert.Leaf
		trust      keystore.Source
		verifyHost bool
		host, want string
	}{
		{named, ours, true, host, ""},
		{named, ours, true, "other.test", "not other.test"},
		{named, ours, true, "", "valid for"},
		{named, ours, false, "other.test", ""},
		{named, foreign, false, host, "unknown authority"},
		{named, keystore.Source{}, false, host, "any public certificate"},
		{byCommonName, ours, true, host, ""},
		{byCommonName, ours, true, "other.test", "not other.test"},
		{byCommonName, ours, true, "127.0.0.1", "IP SANs"},
	} {
		dialer, err := Open("dialer", &config.TLS{Truststore: c.trust, VerifyHost: c.verifyHost}, slog.New(slog.DiscardHandler))
		must(t, err)
		_, _, err = handshake(&tls.Config{Certificates: []tls.Certificate{c.server.TLS()}}, dialer.Client(c.host))
		if c.want == "" {
			must(t, err)
		} else {
			mustMention(t, err, c.want)
		}
	}
}

func TestDialersFollowAChangeOfAuthority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newListener(t, tls.RequireAndVerifyClientCert)
		dialing := l.Client(host)
		l.ca = testcert.NewAuthority(t)
		l.install(l.issue("second"))
		l.write("ca.crt", l.ca.PEM())
		time.Sleep(lookInterval)
		server, _, err := handshake(l.Server(), dialing)
		must(t, err)
		if principal, _ := l.Principal(&server); principal != "User:CN=second" {
			t.Fatalf("the dialer is %q", principal)
		}
	})
}

func TestHandshakesGoOnThroughUpdates(t *testing.T) {
	l := newListener(t, tls.RequireAndVerifyClientCert)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			_, _, err := handshake(l.Server(), l.Client(host))
			if err := errors.Join(err, l.Update(&l.cfg)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}
