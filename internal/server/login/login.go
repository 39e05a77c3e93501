// Package login is the server's side of SASL: it checks who a client says that it is. It knows no connection or
// request. Invariants:
//   - A client that fails learns only that. An unknown user and a wrong password look alike, and the log says which.
//   - No password, key or token gets into an error or the log.
//   - Costly checks take turns on a few cores, in which each address has the same chance.
//   - No client can cause more than one call to an issuer in [fetchGap].
package login

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/pacedlog"
	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/turns"
)

// The ways in which a login fails. The reason has been logged by then.
var (
	// ErrRefused means that the client is not let in.
	ErrRefused = errors.New("the login was refused")
	// ErrUndecided means that the credentials could not be checked now. Clients give up when they are refused,
	// so they must not be told that.
	ErrUndecided = errors.New("the login could not be checked")
)

// Options are what logins are checked against.
type Options struct {
	Config *config.Config
	Image  func() *metadata.Image // Never nil, though it may be empty or old while the node starts.
	Logger *slog.Logger
	// HTTP reaches OAuth issuers. The default is [sasl.IssuerClient].
	HTTP *http.Client
}

// Logins checks the logins on all of a node's listeners. It is safe for concurrent use.
type Logins struct {
	failureDelay time.Duration
	users        *users
	keySets      map[keySource]*keySet
	cores        *turns.Pool // For hashing passwords and checking signatures.
	failures     *pacedlog.Logger

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New does not wait for any issuer: it keeps their keys up to date in the background, until [Logins.Close].
func New(opts Options) *Logins {
	ctx, stop := context.WithCancel(context.Background())
	l := &Logins{
		failureDelay: opts.Config.FailedLoginDelay,
		users:        newUsers(opts.Config, opts.Image),
		keySets:      map[keySource]*keySet{},
		cores:        turns.New(max(1, runtime.GOMAXPROCS(0)/4)),
		failures:     pacedlog.New(opts.Logger),
		stop:         stop,
	}
	if opts.HTTP == nil {
		opts.HTTP = sasl.IssuerClient()
	}
	for _, listener := range opts.Config.Listeners {
		if listener.SASL == nil {
			continue
		}
		if source := sourceOf(listener.SASL.OAuth); source != (keySource{}) && l.keySets[source] == nil {
			set := newKeySet(source, opts.HTTP, opts.Logger)
			l.keySets[source] = set
			l.running.Go(func() { set.run(ctx) })
		}
	}
	return l
}

// Close ends the calls to issuers.
func (l *Logins) Close() {
	l.stop()
	l.running.Wait()
}

// Session is what a login earns.
type Session struct {
	Principal auth.Principal
	Mechanism string
	// End is when the client must have logged in again (KIP-368). It is zero if it need not.
	End time.Time

	credential metadata.Credential
}

// Outdated reports whether a session rests on a password that is not, or no longer, that of one of the cluster's users.
// This node's own login is never outdated, or nodes that share one could lock each other out. It may take a millisecond.
func (l *Logins) Outdated(s *Session) bool {
	return s.credential != (metadata.Credential{}) && l.users.outdated(s.Principal.Name(), s.Mechanism, s.credential)
}

// Attempt describes a login that is about to begin.
type Attempt struct {
	Listener  config.Listener
	Remote    netip.Addr
	Mechanism string // One that the listener has.
	// Renews is the session that the connection has already, if any.
	Renews *Session
	// Starting says that the node's metadata may be out of date. Its settings then stand in for it, so that
	// nodes can reach each other, and the session must not be used for anything else.
	Starting bool
}

// mechanism is the state of one login.
type mechanism interface {
	// step answers a message. It sets claim as soon as it knows who the client says that it is.
	step(ctx context.Context, message []byte, claim *claim) (answer []byte, proven bool, err error)
}

// claim is who a client says that it is.
type claim struct {
	user    string
	expires time.Time // Zero if the credentials do not.
	// credential is what the password was checked against, if it is that of one of the cluster's users.
	credential metadata.Credential
}

// actAs checks the authorization id that a client may give beside its name.
func (c *claim) actAs(id string) error {
	if id != "" && id != c.user {
		return fmt.Errorf("it asked to act as %.100q, and a user may act only as itself", id)
	}
	return nil
}

// Exchange is one login under way. It must not be used after it has given a session or an error.
type Exchange struct {
	logins    *Logins
	attempt   Attempt
	mechanism mechanism
	claim     claim
	refused   bool // The client has been told, and is to acknowledge it.
}

// Begin starts a login.
func (l *Logins) Begin(a Attempt) *Exchange {
	e := &Exchange{logins: l, attempt: a}
	switch settings := a.Listener.SASL; a.Mechanism {
	case sasl.NamePlain:
		e.mechanism = &plain{users: l.users, inTurn: e.inTurn, listed: settings.PlainUsers, starting: a.Starting}
	case sasl.NameOAuthBearer:
		e.mechanism = &bearer{inTurn: e.inTurn, settings: &settings.OAuth, keys: l.keySets[sourceOf(settings.OAuth)]}
	default:
		e.mechanism = &scram{users: l.users, name: a.Mechanism, starting: a.Starting}
	}
	return e
}

// Mechanism returns the name of the exchange's mechanism.
func (e *Exchange) Mechanism() string { return e.attempt.Mechanism }

// Step answers a client's message, with a session if that has logged it in. It may wait: for its turn, for an
// issuer, and for the delay that follows a failure. An error is [ErrRefused] or [ErrUndecided].
func (e *Exchange) Step(ctx context.Context, message []byte) (answer []byte, _ *Session, _ error) {
	if e.refused {
		return nil, nil, ErrRefused
	}
	// Counted from now, the delay also hides how long the check took.
	notBefore := time.Now().Add(e.logins.failureDelay)
	answer, session, err := e.advance(ctx, message)
	if err == nil {
		return answer, session, nil
	}
	e.logFailure(err)
	notify.Sleep(ctx, time.Until(notBefore))
	if errors.Is(err, ErrUndecided) {
		return nil, nil, ErrUndecided
	}
	if e.refused = len(answer) > 0; e.refused {
		return answer, nil, nil
	}
	return nil, nil, ErrRefused
}

func (e *Exchange) advance(ctx context.Context, message []byte) ([]byte, *Session, error) {
	old := e.attempt.Renews
	if old != nil && old.Mechanism != e.attempt.Mechanism {
		return nil, nil, fmt.Errorf("the connection logged in with %s, and cannot change its mechanism", old.Mechanism)
	}
	answer, proven, err := e.mechanism.step(ctx, message, &e.claim)
	if !proven || err != nil {
		return answer, nil, err
	}
	session := &Session{
		Principal: auth.Principal("User:" + e.claim.user), Mechanism: e.attempt.Mechanism, End: e.claim.expires, credential: e.claim.credential,
	}
	if old != nil && old.Principal != session.Principal {
		return nil, nil, fmt.Errorf("the connection logged in as %.100q, and cannot change its principal", old.Principal)
	}
	if limit := e.attempt.Listener.SASL.ReauthOf(session.Mechanism); limit > 0 && (session.End.IsZero() || limit < time.Until(session.End)) {
		session.End = time.Now().Add(limit)
	}
	return answer, session, nil
}

func (e *Exchange) logFailure(reason error) {
	e.logins.failures.Warn("a login failed",
		"listener", e.attempt.Listener.Name, "remote", e.attempt.Remote, "mechanism", e.attempt.Mechanism,
		"user", fmt.Sprintf("%.255s", e.claim.user), "reason", reason.Error())
}

// inTurn runs a costly check once one of the cores for that is free. A renewal has a connection at stake.
func (e *Exchange) inTurn(ctx context.Context, check func() error) error {
	cores := e.logins.cores
	if cores.Take(ctx, e.attempt.Remote, e.attempt.Renews != nil) != nil {
		return fmt.Errorf("%w: the connection ended while it waited behind other logins", ErrUndecided)
	}
	defer cores.Release()
	return check()
}
