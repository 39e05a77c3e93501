package login

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/config"
)

// maxPasswordMessageBytes bounds a message of PLAIN or SCRAM. Only a token needs more.
const maxPasswordMessageBytes = 16 << 10

var errLongMessage = fmt.Errorf("its message is over the limit of %d bytes", maxPasswordMessageBytes)

// plain is PLAIN (RFC 4616). It checks the users that the listener's JAAS line lists or, if that has none,
// those of SCRAM.
type plain struct {
	users    *users
	inTurn   func(ctx context.Context, check func() error) error
	listed   map[string]config.Secret
	starting bool
}

func (p *plain) step(ctx context.Context, message []byte, claim *claim) ([]byte, bool, error) {
	if len(message) > maxPasswordMessageBytes {
		return nil, false, errLongMessage
	}
	fields := strings.SplitN(string(message), "\x00", 4)
	if len(fields) != 3 || fields[1] == "" || fields[2] == "" {
		return nil, false, errors.New("its message does not hold a user name and a password")
	}
	claim.user = fields[1]
	err := p.check(ctx, claim, fields[2])
	if err == nil {
		err = claim.actAs(fields[0])
	}
	return nil, err == nil, err
}

func (p *plain) check(ctx context.Context, claim *claim, password string) error {
	if len(p.listed) == 0 {
		return p.inTurn(ctx, func() error { return p.checkStored(claim, password) })
	}
	want, known := p.listed[claim.user]
	// Comparing digests takes the same time whatever the lengths.
	same := hmac.Equal(digest(sha256.New, []byte(password)), digest(sha256.New, []byte(want)))
	if !known {
		return errors.New("the listener's sasl.jaas.config has no such user")
	}
	return errorUnless(same)
}

func (p *plain) checkStored(claim *claim, password string) error {
	user, err := p.users.find(claim.user, p.starting)
	if err != nil {
		return err
	}
	want := p.users.decoy(claim.user, sasl.NameSCRAM512) // For every user, so that all take as long.
	stored, known := credentialFor(user, sasl.NamePlain)
	if known {
		want, claim.credential = stored, stored
	}
	right, err := isPassword(want, password)
	switch {
	case err != nil:
		return err
	case !known:
		return errNoSuchUser
	}
	return errorUnless(right)
}

func errorUnless(rightPassword bool) error {
	if !rightPassword {
		return errWrongPassword
	}
	return nil
}
