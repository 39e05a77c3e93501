package login

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/testissuer"
)

const failureDelay = 100 * time.Millisecond

// server is the logins of a node with one listener, and the issuer that it trusts.
type server struct {
	*Logins
	t        *testing.T
	config   *config.Config
	settings *config.SASL
	issuer   *testissuer.Issuer
	image    *metadata.Image
	// attempt is how the next logins begin.
	attempt Attempt

	mu  sync.Mutex
	log strings.Builder
}

// newServer leaves the starting to the caller, who may first change the settings.
func newServer(t *testing.T) *server {
	s := &server{t: t, issuer: testissuer.InMemory(t), image: metadata.Empty()}
	s.settings = &config.SASL{OAuth: config.OAuth{
		Issuer: s.issuer.URL, Audiences: []string{"other", testissuer.Audience}, SubjectClaim: "sub",
		ClockSkew: 30 * time.Second, Refresh: time.Hour,
	}}
	s.attempt = Attempt{Listener: config.Listener{Name: "IN", SASL: s.settings}, Remote: netip.MustParseAddr("192.0.2.7")}
	s.config = &config.Config{Listeners: []config.Listener{s.attempt.Listener}, FailedLoginDelay: failureDelay}
	return s
}

func (s *server) start() {
	s.Logins = New(Options{
		Config: s.config, Image: func() *metadata.Image { return s.image }, HTTP: s.issuer.Client(),
		Logger: slog.New(slog.NewJSONHandler(s, nil)),
	})
	s.t.Cleanup(s.Close)
}

// inBubble runs a test against a server that has started.
func inBubble(t *testing.T, test func(*testing.T, *server)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		s.start()
		synctest.Wait()
		test(t, s)
	})
}

func (s *server) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

// takeLog returns what was logged since the last call.
func (s *server) takeLog() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.log.Reset()
	return s.log.String()
}

// setUser gives a user a password for each mechanism that follows it. One iteration keeps a test quick, but is too
// few for a SCRAM client.
func (s *server) setUser(name string, iterations int32, passwordsAndMechanisms ...string) {
	s.t.Helper()
	user := metadata.User{Name: name}
	for rest := passwordsAndMechanisms; len(rest) > 0; rest = rest[2:] {
		credential, err := derive(rest[1], rest[0], sasl.NewSalt(), iterations)
		if err != nil {
			s.t.Fatal(err)
		}
		user.Credentials = append(user.Credentials, credential)
	}
	records := []metadata.Record{&metadata.SaltKeyRecord{Key: "key"}, &metadata.UserRecord{User: user}}
	if s.image.HasHadUsers() {
		records = records[1:]
	}
	var err error
	if s.image, _, err = s.image.Apply(s.image.Index+1, records...); err != nil {
		s.t.Fatal(err)
	}
}

func (s *server) begin(mechanism string) *Exchange {
	attempt := s.attempt
	attempt.Mechanism = mechanism
	return s.Begin(attempt)
}

func (s *server) logIn(m sasl.Mechanism) (session *Session, _ error) {
	client, err := m.Start(s.t.Context())
	if err != nil {
		return nil, err
	}
	exchange := s.begin(m.Name())
	err = sasl.Run(client, func(message []byte) (answer []byte, err error) {
		answer, session, err = exchange.Step(s.t.Context(), message)
		return answer, err
	})
	return session, err
}

func (s *server) wantIn(m sasl.Mechanism, user string) *Session {
	s.t.Helper()
	session, err := s.logIn(m)
	if err != nil || session == nil || string(session.Principal) != "User:"+user {
		s.t.Fatalf("%s gave %+v and %v, want %q to be let in; the log has:\n%s", m.Name(), session, err, user, s.takeLog())
	}
	return session
}

// wantRefused returns the one line that is logged, which must give the reason.
func (s *server) wantRefused(m sasl.Mechanism, reason string) string {
	s.t.Helper()
	s.takeLog()
	session, err := s.logIn(m)
	return s.checkRefusal(session, err, reason)
}

// wantMessageRefused is wantRefused for a first message that no client of ours would send.
func (s *server) wantMessageRefused(mechanism, message, reason string) string {
	s.t.Helper()
	s.takeLog()
	_, session, err := s.begin(mechanism).Step(s.t.Context(), []byte(message))
	return s.checkRefusal(session, err, reason)
}

func (s *server) checkRefusal(session *Session, err error, reason string) string {
	s.t.Helper()
	log := s.takeLog()
	if session != nil || !errors.Is(err, ErrRefused) || strings.Count(log, "\n") != 1 || !strings.Contains(log, reason) {
		s.t.Fatalf("the login gave %+v and %v, want a refusal and one line with %q; the log has:\n%s", session, err, reason, log)
	}
	return log
}

func wantTaken(t *testing.T, start time.Time, want time.Duration, what ...any) {
	t.Helper()
	if got := time.Since(start); got != want {
		t.Fatalf("%s took %v, want %v", fmt.Sprint(what...), got, want)
	}
}
