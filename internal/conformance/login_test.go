package conformance

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// logins returns a login with each mechanism.
func (a admin) logins(user, password string, claims map[string]any) []login {
	return []login{
		plain(user, password), scram256.login(user, password), scram512.login(user, password),
		bearer(a.broker.issuer.Token(user, claims)),
	}
}

func TestEachMechanismLogsInAfterEitherHandshake(t *testing.T) {
	a := strict.parallel(t)
	for _, listener := range []string{rig.SASLPlaintext, rig.SASLSSL} {
		for _, l := range a.logins("alice", alicePassword, nil) {
			a.wantUser(a.connect(listener).logIn(l), "alice")
			c := a.connect(listener)
			want(c, "a bare login with "+l.mechanism, c.logInBare(l), true)
			a.wantUser(c, "alice")
		}
	}
}

func TestSCRAMTakesTheExtensionThatSaysItIsNoToken(t *testing.T) {
	a := strict.parallel(t)
	a.wantUser(a.connect(rig.SASLPlaintext).logIn(scram256.login("alice", alicePassword, ",tokenauth=false")), "alice")
}

func TestWrongCredentialsEndTheConnection(t *testing.T) {
	a := strict.parallel(t)
	for _, l := range a.logins("alice", bobPassword, map[string]any{"aud": "another"}) {
		t.Run(l.mechanism, func(t *testing.T) {
			a := strict.parallel(t)
			c := a.connect(rig.SASLPlaintext)
			c.wantCode("the login", c.tryLogin(l).ErrorCode, kerr.SaslAuthenticationFailed)
			c.wantClosed("after the refusal")
			want(c, "a bare login", a.connect(rig.SASLPlaintext).logInBare(l), false)
		})
	}
}

func TestUnknownUserAndWrongPasswordGetTheSameRefusal(t *testing.T) {
	a := strict.parallel(t)
	unknown := a.logins("nobody", bobPassword, nil)
	for i, wrong := range a.logins("alice", bobPassword, nil)[:3] {
		want(a.client, wrong.mechanism, a.connect(rig.SASLPlaintext).tryLogin(unknown[i]), a.connect(rig.SASLPlaintext).tryLogin(wrong))
	}
}

func TestPlainCannotActForAnotherUser(t *testing.T) {
	a := strict.parallel(t)
	actingFor := func(user string) login {
		return login{"PLAIN", func(_ *client, send step) { send(user + "\x00alice\x00" + alicePassword) }}
	}
	a.wantUser(a.connect(rig.SASLPlaintext).logIn(actingFor("alice")), "alice")
	a.wantCode("for root", a.connect(rig.SASLPlaintext).tryLogin(actingFor("root")).ErrorCode, kerr.SaslAuthenticationFailed)
}

func TestTokenMustBeTheIssuersAndCurrent(t *testing.T) {
	issuer := strict.parallel(t).broker.issuer
	alice, root := strings.Split(issuer.Token("alice", nil), "."), strings.Split(issuer.Token("root", nil), ".")
	const unsignedHeader = "eyJhbGciOiJub25lIn0" // {"alg":"none"}
	for what, token := range map[string]string{
		"expired":           issuer.Token("alice", map[string]any{"exp": time.Now().Add(-time.Hour).Unix()}),
		"no expiry":         issuer.Token("alice", map[string]any{"exp": nil}),
		"no subject":        issuer.Token("alice", map[string]any{"sub": nil}),
		"another issuer":    issuer.Token("alice", map[string]any{"iss": "another"}),
		"another signature": root[0] + "." + root[1] + "." + alice[2],
		"unsigned":          unsignedHeader + "." + root[1] + ".",
		"not a token":       secretMark,
	} {
		t.Run(what, func(t *testing.T) {
			c := strict.parallel(t).connect(rig.SASLPlaintext)
			c.wantCode("the login", c.tryLogin(bearer(token)).ErrorCode, kerr.SaslAuthenticationFailed)
		})
	}
}

func TestUnknownMechanismIsToldTheEnabledOnes(t *testing.T) {
	a := strict.parallel(t)
	for version, mechanism := range []string{"GSSAPI", ""} {
		c := a.connect(rig.SASLPlaintext)
		reply := c.handshake(int16(version), mechanism)
		c.wantCode("the handshake", reply.ErrorCode, kerr.UnsupportedSaslMechanism)
		want(c, "mechanisms", slices.Sorted(slices.Values(reply.SupportedMechanisms)), []string{"OAUTHBEARER", "PLAIN", scram256.name, scram512.name})
		c.wantClosed("after the refusal")
	}
}

func TestHandshakeIsIllegalOnAListenerWithoutSASL(t *testing.T) {
	a := strict.parallel(t)
	for _, c := range []*client{a.client, a.as("alice")} {
		c.wantCode("the handshake", c.handshake(1, scram256.name).ErrorCode, kerr.IllegalSaslState)
		c.nodeID() // The connection goes on.
	}
}

func TestOnlyVersionsAndSASLAreServedBeforeLogin(t *testing.T) {
	t.Parallel()
	for key, listed := range strict.dial(t).connect(rig.SASLPlaintext).advertised() {
		if key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate || key.Request() == nil {
			continue
		}
		t.Run(key.Name(), func(t *testing.T) {
			a, req := strict.parallel(t), key.Request()
			version := min(listed.MaxVersion, req.MaxVersion())
			fresh, greeted := a.connect(rig.SASLPlaintext), a.connect(rig.SASLPlaintext)
			fresh.writeRequest(version, req)
			greeted.ok("SaslHandshake", greeted.handshake(1, "PLAIN").ErrorCode)
			fresh.wantClosed("before the handshake")
			greeted.writeRequest(version, req)
			if rig.TestingKafka() {
				_, _ = greeted.readFrame() // It first says ILLEGAL_SASL_STATE.
			}
			greeted.wantClosed("after the handshake")
		})
	}
}

func TestRequestBehindAFailedLoginIsNotServed(t *testing.T) {
	a := strict.parallel(t)
	topic, c := newName(), a.connect(rig.SASLPlaintext)
	a.grant("alice", allow(opAll, onTopic, topic))
	c.ok("SaslHandshake", c.handshake(1, "PLAIN").ErrorCode)
	authenticate := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00alice\x00" + bobPassword)}
	c.write(append(frame(authenticate, 8), frame(&kmsg.CreateTopicsRequest{Version: 5, Topics: []kmsg.CreateTopicsRequestTopic{topicSpec(topic, 1)}}, 9)...))
	_, _ = c.readFrame() // The refusal, unless the reset overtakes it.
	c.wantClosed("the request")
	want(c, "the topic exists", a.exists(topic), false)
}
