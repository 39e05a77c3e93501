package login

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// scram is SCRAM (RFC 5802). The library that clients use has a server too, but that refuses the nonce of librdkafka
// before 2.6.1, and quotes what it cannot parse.
type scram struct {
	users    *users
	name     string
	starting bool

	// These are set by the first step.
	first      clientFirst
	nonce      string // The client's and then the server's.
	challenge  string
	credential metadata.Credential
	absent     error // Why the credential is a decoy, if it is.
}

func (s *scram) step(_ context.Context, message []byte, claim *claim) (answer []byte, proven bool, err error) {
	if len(message) > maxPasswordMessageBytes {
		return nil, false, errLongMessage
	}
	if s.challenge == "" {
		err = s.begin(string(message), claim)
		return []byte(s.challenge), false, err
	}
	claim.credential = s.credential
	answer, err = s.finish(string(message))
	return answer, err == nil, err
}

func (s *scram) begin(message string, claim *claim) (err error) {
	if s.first, err = parseClientFirst(message); err != nil {
		return err
	}
	claim.user = s.first.user
	if err := claim.actAs(s.first.header.actAs); err != nil {
		return err
	}
	if err := s.findCredential(); err != nil {
		return err
	}
	s.nonce = s.first.nonce + rand.Text()
	s.challenge = fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, encode(s.credential.Salt), s.credential.Iterations)
	return nil
}

func (s *scram) findCredential() error {
	s.credential = s.users.decoy(s.first.user, s.name) // For every user, so that all take as long.
	user, err := s.users.find(s.first.user, s.starting)
	switch credential, has := user.Credential(s.name); {
	case has:
		s.credential = credential
	case len(user.Credentials) > 0:
		s.absent = errors.New("the user has no credential for this mechanism")
	default:
		s.absent = errNoSuchUser
	}
	return err
}

func (s *scram) finish(message string) ([]byte, error) {
	final, err := parseClientFinal(message)
	switch {
	case err != nil:
		return nil, err
	// Some clients leave their authorization id out here. It can only be their own name.
	case final.binding != encode(s.first.header.text) && final.binding != encode("n,,"):
		return nil, errors.New("its second message does not repeat the header of its first")
	// librdkafka before 2.6.1 puts its own nonce in front once more.
	case final.nonce != s.nonce && final.nonce != s.first.nonce+s.nonce:
		return nil, errors.New("it did not repeat the server's nonce")
	}
	h, signed := sasl.Hash(s.name), s.first.bare+","+s.challenge+","+final.withoutProof
	clientKey := sign(h, []byte(s.credential.StoredKey), signed)
	whole := len(final.proof) == len(clientKey)
	subtle.XORBytes(clientKey, clientKey, final.proof)
	switch right := hmac.Equal(digest(h, clientKey), []byte(s.credential.StoredKey)); {
	case s.absent != nil:
		return nil, s.absent
	case !right || !whole:
		return nil, errWrongPassword
	case s.withdrawn():
		return nil, fmt.Errorf("%w: the user was changed or deleted in the middle of it", ErrUndecided)
	}
	return base64.StdEncoding.AppendEncode([]byte("v="), sign(h, []byte(s.credential.ServerKey), signed)), nil
}

// withdrawn matters because a renewal may pause between its messages for as long as it likes. A node that is starting
// swaps the users of its settings for the cluster's, which withdraws nothing.
func (s *scram) withdrawn() bool {
	now, _ := s.users.image().User(s.first.user).Credential(s.name)
	return !s.starting && now != s.credential
}

func encode(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

// clientFirst is a client's first message.
type clientFirst struct {
	header      gs2Header
	bare        string // All but the header.
	user, nonce string
}

func parseClientFirst(message string) (m clientFirst, err error) {
	if m.header, m.bare, err = cutGS2Header(message); err != nil {
		return m, err
	}
	fields := strings.Split(m.bare, ",")
	if len(fields) < 2 {
		return m, errMalformed
	}
	var hasUser, hasNonce bool
	m.user, hasUser = parseName(fields[0], "n=")
	m.nonce, hasNonce = strings.CutPrefix(fields[1], "r=")
	switch {
	case !hasUser || !hasNonce || m.user == "" || m.nonce == "":
		return m, errMalformed
	case slices.ContainsFunc(fields[2:], func(extension string) bool { return strings.EqualFold(extension, "tokenauth=true") }):
		return m, errors.New("it gave a delegation token, and klamm has none")
	}
	return m, nil
}

// clientFinal is a client's second message.
type clientFinal struct {
	withoutProof   string
	binding, nonce string
	proof          []byte
}

func parseClientFinal(message string) (m clientFinal, _ error) {
	fields := strings.Split(message, ",")
	if len(fields) < 3 {
		return m, errMalformed
	}
	last := fields[len(fields)-1]
	binding, hasBinding := strings.CutPrefix(fields[0], "c=")
	nonce, hasNonce := strings.CutPrefix(fields[1], "r=")
	encoded, hasProof := strings.CutPrefix(last, "p=")
	proof, err := base64.StdEncoding.DecodeString(encoded)
	if !hasBinding || !hasNonce || !hasProof || err != nil {
		return m, errMalformed
	}
	return clientFinal{strings.TrimSuffix(message, ","+last), binding, nonce, proof}, nil
}
