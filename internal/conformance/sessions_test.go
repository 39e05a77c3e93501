package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestSessionLastsAsItsListenerAndItsTokenSay(t *testing.T) {
	a := strict.parallel(t)
	lifetime := func(listener string, l login) time.Duration {
		reply := a.connect(listener).tryLogin(l)
		a.ok("the login", reply.ErrorCode)
		return (time.Duration(reply.SessionLifetimeMillis) * time.Millisecond).Round(10 * time.Minute)
	}
	tokenFor := func(d time.Duration) login {
		return bearer(a.broker.issuer.Token("alice", map[string]any{"exp": time.Now().Add(d).Unix()}))
	}
	want(a.client, "with no limit", lifetime(rig.SASLPlaintext, plain("alice", alicePassword)), 0)
	want(a.client, "with a token and no limit", lifetime(rig.SASLPlaintext, tokenFor(20*time.Minute)), 20*time.Minute)
	want(a.client, "with a limit", lifetime(rig.SASLSSL, plain("alice", alicePassword)), time.Hour)
	want(a.client, "with a long token", lifetime(rig.SASLSSL, tokenFor(2*time.Hour)), time.Hour)
	want(a.client, "with a short token", lifetime(rig.SASLSSL, tokenFor(20*time.Minute)), 20*time.Minute)
}

func TestSessionIsRenewedOnItsConnection(t *testing.T) {
	a := strict.parallel(t)
	for _, l := range a.logins("alice", alicePassword, nil) {
		a.wantUser(a.connect(rig.SASLSSL).logIn(l).logIn(l), "alice")
	}
}

func TestRenewalMustKeepTheUserAndTheMechanism(t *testing.T) {
	a := strict.parallel(t)
	for what, again := range map[string]login{
		"another user":     plain("bob", bobPassword),
		"a wrong password": plain("alice", bobPassword),
	} {
		c := a.connect(rig.SASLSSL).logIn(plain("alice", alicePassword))
		c.wantCode(what, c.tryLogin(again).ErrorCode, kerr.SaslAuthenticationFailed)
		c.wantClosed(what)
	}
	c := a.connect(rig.SASLSSL).logIn(plain("alice", alicePassword))
	c.handshake(1, scram256.name)
	_, _ = c.conn.Write(frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=alice,r=nonce")}, 0)) // It may be closed already.
	if reply, _ := c.readFrame(); strings.Contains(string(reply), "r=nonce") {
		t.Errorf("another mechanism got its challenge: %q", reply)
	}
	c.wantClosed("another mechanism")
}

func TestSessionWithNoEndCannotBeRenewed(t *testing.T) {
	a := strict.parallel(t)
	c := a.connect(rig.SASLPlaintext).logIn(plain("alice", alicePassword))
	c.wantCode("a second handshake", c.handshake(1, "PLAIN").ErrorCode, kerr.IllegalSaslState)
	c.wantCode("a second login", call(c, 2, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00bob\x00" + bobPassword)}).ErrorCode, kerr.IllegalSaslState)
	a.wantUser(c, "alice")
}

func TestEndedSessionServesOnlyARenewal(t *testing.T) {
	a, l := lenient.parallel(t), plain("alice", alicePassword)
	idle, renewing := a.connect(rig.SASLPlaintext).logIn(l), a.connect(rig.SASLPlaintext)
	time.Sleep(time.Duration(renewing.tryLogin(l).SessionLifetimeMillis+10) * time.Millisecond)
	renewing.logIn(l)
	idle.writeRequest(12, metadataRequest())
	idle.wantClosed("a request after the session's end")
}
