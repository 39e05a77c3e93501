package sasl

import (
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"math/big"
	"strconv"
	"strings"

	"github.com/xdg-go/scram"
)

// The iterations that Kafka lets a SCRAM credential have.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

// What a client accepts of any server. The first keeps a login from taking more than about a second.
const (
	maxAskedIterations = 1_000_000
	maxChallengeBytes  = 4 << 10
)

// Hash returns the hash function of a SCRAM mechanism, or nil for any other name.
func Hash(name string) func() hash.Hash {
	switch name {
	case NameSCRAM256:
		return sha256.New
	case NameSCRAM512:
		return sha512.New
	}
	return nil
}

func errNotSCRAM(name string) error {
	return fmt.Errorf("%q is not a SCRAM mechanism; use %s or %s", name, NameSCRAM256, NameSCRAM512)
}

// NewSalt returns a random salt.
func NewSalt() []byte {
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // It never fails.
	return SaltFrom(seed)
}

// SaltFrom makes a salt of random bytes, in the form that Kafka's tools give theirs: 130 bits in base 36. A server
// shows a user's salt to anyone, so real and made-up ones must look alike.
func SaltFrom(seed [32]byte) []byte {
	const bits = 130
	n := new(big.Int).SetBytes(seed[:])
	return n.Rsh(n, 8*uint(len(seed))-bits).Append(nil, 36)
}

// SaltPassword returns the salted password of RFC 5802. Like Kafka, it takes the password's bytes as they are.
func SaltPassword(name, password string, salt []byte, iterations int) ([]byte, error) {
	h := Hash(name)
	if h == nil {
		return nil, errNotSCRAM(name)
	}
	return pbkdf2.Key(h, password, salt, iterations, h().Size())
}

// SCRAM returns the mechanism SCRAM-SHA-256 or SCRAM-SHA-512 (RFC 5802). It derives its keys once for each salt,
// and fails unless the server proves that it knows the user too.
func SCRAM(name, user, password string) Mechanism {
	// Kafka does not apply SASLprep, so a prepared password that is not ASCII might not match.
	client, err := scram.HashGeneratorFcn(Hash(name)).NewClientUnprepped(user, password, "")
	return &mechanism{name, func(context.Context) (Exchange, error) {
		switch {
		case err != nil:
			return nil, failed("%w", err)
		case Hash(name) == nil:
			return nil, failed("%w", errNotSCRAM(name))
		case user == "" || password == "":
			return nil, failed("%s needs a user name and a password", name)
		}
		return scramSteps(name, client.NewConversation()), nil
	}}
}

func scramSteps(name string, conversation *scram.ClientConversation) stepper {
	return func(challenge []byte) ([]byte, bool, error) {
		if err := checkChallenge(string(challenge)); err != nil {
			return nil, false, failed("%s: %w", name, err)
		}
		response, err := conversation.Step(string(challenge))
		switch {
		case err != nil: // It may quote the server.
			return nil, false, failed("%s: the server did not prove that it knows the user: %.200q", name, err)
		case conversation.Valid():
			return nil, true, nil
		case conversation.Done():
			return nil, false, failed("%s: the server did not prove that it knows the user", name)
		}
		return []byte(response), false, nil
	}
}

// checkChallenge bounds the work and the memory that a server's message can cause.
func checkChallenge(challenge string) error {
	if len(challenge) > maxChallengeBytes {
		return fmt.Errorf("the server sent %d bytes, and the limit is %d", len(challenge), maxChallengeBytes)
	}
	for field := range strings.SplitSeq(challenge, ",") {
		if text, ok := strings.CutPrefix(field, "i="); ok {
			if n, _ := strconv.Atoi(text); n > maxAskedIterations {
				return fmt.Errorf("the server asks for %d iterations, and the limit is %d", n, maxAskedIterations)
			}
		}
	}
	return nil
}
