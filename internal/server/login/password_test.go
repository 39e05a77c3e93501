package login

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/turns"
)

const scram256, scram512 = sasl.NameSCRAM256, sasl.NameSCRAM512

func TestPasswordsAndNamesAreTakenAsTheyAre(t *testing.T) {
	inBubble(t, func(_ *testing.T, s *server) {
		const user, password = "a=2C,b \u2168", "p\u00a0\u2168" // SASLprep would change both.
		s.setUser(user, sasl.MinIterations, password, scram256, password, scram512)
		s.wantIn(sasl.SCRAM(scram256, user, password), user)
		s.wantIn(sasl.SCRAM(scram512, user, password), user)
		s.wantIn(sasl.Plain(user, password), user)
		s.wantRefused(sasl.Plain(user, "p IX"), "password is wrong")
	})
}

func TestOnlyTheLogTellsFailuresApart(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.setUser("alice", sasl.MinIterations, "right-secret", scram256)
		for _, c := range []struct {
			client       sasl.Mechanism
			user, reason string
		}{
			{sasl.SCRAM(scram256, "alice", "wrong-secret"), "alice", "password is wrong"},
			{sasl.SCRAM(scram256, "bob", "right-secret"), "bob", "no such user"},
			{sasl.SCRAM(scram512, "alice", "right-secret"), "alice", "no credential for this mechanism"},
			{sasl.Plain("alice", "wrong-secret"), "alice", "password is wrong"},
			{sasl.Plain("bob", "right-secret"), "bob", "no such user"},
		} {
			start := time.Now()
			line := s.wantRefused(c.client, c.reason)
			wantTaken(t, start, failureDelay, c.reason)
			who := fmt.Sprintf(`"listener":"IN","remote":"192.0.2.7","mechanism":%q,"user":%q`, c.client.Name(), c.user)
			if !strings.Contains(line, who) || strings.Contains(line, "secret") {
				t.Errorf("the log has %s, want %s and no password", line, who)
			}
		}
	})
}

func TestAnUnknownUserHasASteadySaltLikeARealOne(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.setUser("alice", sasl.MinIterations, "secret", scram256)
		other := newServer(t)
		other.image = s.image
		other.start()
		saltOf := func(s *server, mechanism, user string) string {
			answer, _, err := s.begin(mechanism).Step(t.Context(), []byte("n,,n="+user+",r=abc"))
			fields := strings.Split(string(answer), ",")
			if err != nil || len(fields) != 3 || fields[2] != "i=4096" {
				t.Fatalf("the challenge for %s is %q, with the error %v", user, answer, err)
			}
			salt, _ := base64.StdEncoding.DecodeString(fields[1][len("s="):])
			if !regexp.MustCompile(`^[0-9a-z]{16,26}$`).Match(salt) {
				t.Fatalf("the salt of %s is %q, which is not like those of Kafka's tools", user, salt)
			}
			return string(salt)
		}
		saltOf(s, scram256, "alice")
		bob := saltOf(s, scram256, "bob")
		if bob != saltOf(s, scram256, "bob") || bob != saltOf(other, scram256, "bob") {
			t.Error("the salt of an unknown user changes")
		}
		if bob == saltOf(s, scram256, "carol") || bob == saltOf(s, scram512, "bob") {
			t.Error("unknown users share a salt")
		}
	})
}

// prove returns a client's second message.
func prove(t *testing.T, password, firstBare, challenge, withoutProof string) string {
	t.Helper()
	salt, _ := base64.StdEncoding.DecodeString(strings.Split(challenge, ",")[1][len("s="):])
	salted, err := sasl.SaltPassword(scram256, password, salt, 1)
	if err != nil {
		t.Fatal(err)
	}
	h := sasl.Hash(scram256)
	key := sign(h, salted, "Client Key")
	subtle.XORBytes(key, key, sign(h, digest(h, key), firstBare+","+challenge+","+withoutProof))
	return withoutProof + ",p=" + encode(string(key))
}

func TestTheFormsOfSCRAMThatClientsSend(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.setUser("alice", 1, "secret", scram256)
		for name, c := range map[string]struct{ header, bare, final, refusal string }{
			"plain":                   {"n,,", "n=alice,r=abc", "c=biws,r=NONCE", ""},
			"Kafka's extension":       {"n,,", "n=alice,r=abc,tokenauth=false", "c=biws,r=NONCE", ""},
			"old librdkafka":          {"n,,", "n=alice,r=abc", "c=biws,r=abcNONCE", ""},
			"able to bind":            {"y,,", "n=alice,r=abc", "c=eSws,r=NONCE,x=y", ""},
			"acting as itself":        {"n,a=alice,", "n=alice,r=abc", "c=" + encode("n,a=alice,") + ",r=NONCE", ""},
			"that left out at last":   {"n,a=alice,", "n=alice,r=abc", "c=biws,r=NONCE", ""},
			"without the right nonce": {"n,,", "n=alice,r=abc", "c=biws,r=abc", "nonce"},
			"with more in the nonce":  {"n,,", "n=alice,r=abc", "c=biws,r=xNONCE", "nonce"},
			"with another header":     {"n,,", "n=alice,r=abc", "c=eSws,r=NONCE", "header"},
		} {
			e := s.begin(scram256)
			challenge, _, err := e.Step(t.Context(), []byte(c.header+c.bare))
			if err != nil {
				t.Fatalf("%s: %v: %s", name, err, s.takeLog())
			}
			nonce, _, _ := strings.Cut(string(challenge[len("r="):]), ",")
			final := prove(t, "secret", c.bare, string(challenge), strings.Replace(c.final, "NONCE", nonce, 1))
			_, session, err := e.Step(t.Context(), []byte(final))
			if c.refusal != "" {
				s.checkRefusal(session, err, c.refusal)
				continue
			}
			if session == nil {
				t.Fatalf("%s: %v: %s", name, err, s.takeLog())
			}
			replay := s.begin(scram256)
			_, _, _ = replay.Step(t.Context(), []byte(c.header+c.bare))
			_, session, err = replay.Step(t.Context(), []byte(final))
			s.checkRefusal(session, err, "nonce")
		}
	})
}

func TestBadFirstMessagesAreRefusedAndNotQuoted(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.setUser("alice", 1, "secret", scram256)
		for _, c := range [][3]string{
			{scram256, "", "not one of this mechanism"},
			{scram256, "\x00alice\x00secret,a,b", "not one of this mechanism"},
			{scram256, "n,,n=a=b,r=abc", "not one of this mechanism"},
			{scram256, "n,,m=must,n=alice,r=abc", "not one of this mechanism"},
			{scram256, "p=tls-unique,,n=alice,r=abc", "channel binding"},
			{scram256, "n,a=root,n=alice,r=abc", "act as"},
			{scram256, "n,,n=alice,r=abc,tokenauth=true", "delegation token"},
			{scram256, "n,,n=alice,r=" + strings.Repeat("a", maxPasswordMessageBytes), "over the limit"},
			{sasl.NamePlain, "alice secret", "does not hold"},
			{sasl.NamePlain, "\x00alice\x00", "does not hold"},
			{sasl.NamePlain, "\x00alice\x00secret\x00", "does not hold"},
			{sasl.NamePlain, "root\x00alice\x00secret", "act as"},
			{sasl.NameOAuthBearer, "n,,\x01auth=Basic secret\x01\x01", "no bearer token"},
			{sasl.NameOAuthBearer, "n,,\x01auth=Bearer secret\x01", "not one of this mechanism"},
			{sasl.NameOAuthBearer, "n,,\x01auth=Bearer secret\x01a1=b\x01\x01", "not one of this mechanism"},
			{sasl.NameOAuthBearer, "n,,\x01auth=Bearer secret\x01auth=Bearer b\x01\x01", "not one of this mechanism"},
		} {
			if line := s.wantMessageRefused(c[0], c[1], c[2]); strings.Contains(line, "secret") {
				t.Errorf("the log quotes the message: %s", line)
			}
		}
	})
}

func TestPlainGoesByItsOwnListOrElseByThePasswordSetLast(t *testing.T) {
	inBubble(t, func(_ *testing.T, s *server) {
		s.setUser("alice", 1, "old", scram512, "new", scram256)
		s.wantIn(sasl.Plain("alice", "new"), "alice")
		s.wantRefused(sasl.Plain("alice", "old"), "password is wrong")

		s.settings.PlainUsers = map[string]config.Secret{"bob": "listed"}
		s.wantIn(sasl.Plain("bob", "listed"), "bob")
		s.wantRefused(sasl.Plain("bob", "listed "), "password is wrong")
		s.wantRefused(sasl.Plain("alice", "new"), "no such user")
	})
}

func TestHashingWaitsForACoreWhileSCRAMGoesOn(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.setUser("alice", sasl.MinIterations, "secret", scram256)
		s.cores = turns.New(0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, _, err := s.begin(sasl.NamePlain).Step(ctx, []byte("\x00alice\x00secret")); !errors.Is(err, ErrUndecided) {
			t.Fatalf("with every core taken, PLAIN gave %v", err)
		}
		s.wantIn(sasl.SCRAM(scram256, "alice", "secret"), "alice")
		time.AfterFunc(time.Second, s.cores.Release)
		start := time.Now()
		s.wantIn(sasl.Plain("alice", "secret"), "alice")
		wantTaken(t, start, time.Second, "the login")
	})
}

func TestGuessesFromOneAddressDoNotKeepAnotherWaiting(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.setUser("alice", 1, "secret", scram256)
		s.cores = turns.New(0)
		var flood sync.WaitGroup
		defer flood.Wait()
		slowGuess := func() error { time.Sleep(time.Millisecond); return errWrongPassword }
		for range 1000 {
			e := s.begin(sasl.NamePlain)
			flood.Go(func() { _ = e.inTurn(t.Context(), slowGuess) })
		}
		synctest.Wait()
		s.cores.Release()
		s.attempt.Remote = netip.MustParseAddr("192.0.2.8")
		start := time.Now()
		if s.wantIn(sasl.Plain("alice", "secret"), "alice"); time.Since(start) > 100*time.Millisecond {
			t.Errorf("the login took %v", time.Since(start))
		}
	})
}

func TestASCRAMLoginThatPausesDoesNotOutlastItsCredential(t *testing.T) {
	for name, change := range map[string][]string{"deleted": nil, "changed": {"other", scram256}} {
		inBubble(t, func(t *testing.T, s *server) {
			s.setUser("alice", 1, "secret", scram256)
			e := s.begin(scram256)
			challenge, _, _ := e.Step(t.Context(), []byte("n,,n=alice,r=abc"))
			nonce, _, _ := strings.Cut(string(challenge), ",")
			s.setUser("alice", 1, change...)
			_, session, err := e.Step(t.Context(), []byte(prove(t, "secret", "n=alice,r=abc", string(challenge), "c=biws,"+nonce)))
			if session != nil || !errors.Is(err, ErrUndecided) {
				t.Errorf("a user who was %s got %+v and %v", name, session, err)
			}
		})
	}
}

func TestARenewalKeepsItsPrincipalAndMechanism(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.setUser("alice", 1, "a", scram256)
		s.setUser("bob", 1, "b", scram256)
		if end := s.wantIn(sasl.Plain("alice", "a"), "alice").End; !end.IsZero() {
			t.Errorf("with no limit, the session ends at %v", end)
		}
		s.settings.MaxReauth = time.Minute
		s.attempt.Renews = s.wantIn(sasl.Plain("alice", "a"), "alice")
		time.Sleep(time.Second)
		if left := time.Until(s.wantIn(sasl.Plain("alice", "a"), "alice").End); left != time.Minute {
			t.Errorf("the renewed session lasts %v, want 1m", left)
		}
		s.wantRefused(sasl.Plain("bob", "b"), "cannot change its principal")
		s.wantRefused(sasl.SCRAM(scram256, "alice", "a"), "cannot change its mechanism")
	})
}

func TestTheSettingsStandInOnlyWhileTheNodeStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		s.config.FirstUsers = map[string]config.Secret{"admin": "first"}
		s.config.InterBroker.Login = &config.Login{Mechanism: scram512, Username: "node", Password: "own"}
		s.config.ToControllers.Login = &config.Login{Mechanism: sasl.NameOAuthBearer, Username: "client-id", Password: "x"}
		s.start()
		if first, err := s.FirstUsers(); err != nil || len(first) != 2 || first[0].Name != "admin" || first[1].Name != "node" {
			t.Fatalf("the first users are %v, with the error %v; want admin and node", first, err)
		}
		s.attempt.Starting = true
		s.wantIn(sasl.SCRAM(scram256, "admin", "first"), "admin")

		s.setUser("node", 1, "stale", scram256)
		s.wantRefused(sasl.Plain("admin", "first"), "no such user")
		s.wantIn(sasl.Plain("node", "own"), "node")
		if first, _ := s.FirstUsers(); first != nil {
			t.Errorf("a cluster that has had users is to get %v", first)
		}

		s.attempt.Starting = false
		s.wantRefused(sasl.Plain("node", "own"), "password is wrong")
	})
}

func TestAFloodOfFailuresIsCountedAndNotLogged(t *testing.T) {
	inBubble(t, func(t *testing.T, s *server) {
		s.failureDelay = 0
		for range 1000 {
			_, _, _ = s.begin(scram256).Step(t.Context(), nil)
		}
		logged := strings.Count(s.takeLog(), "\n")
		if logged > 50 {
			t.Fatalf("%d lines were logged", logged)
		}
		time.Sleep(time.Second)
		s.wantMessageRefused(scram256, "", fmt.Sprintf(`"others_not_logged":%d`, 1000-logged))
	})
}
