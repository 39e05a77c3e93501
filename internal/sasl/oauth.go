package sasl

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Separator ends each part of an OAUTHBEARER message. Alone, it is a client's answer to a refusal.
const Separator = "\x01"

// Token is an OAuth bearer token.
type Token struct {
	Value string
	// Extensions go to the server beside the token (KIP-342).
	Extensions map[string]string
}

// Format keeps the token out of what is printed.
func (Token) Format(f fmt.State, _ rune) { fmt.Fprint(f, "[hidden]") }

// OAuthBearer returns the OAUTHBEARER mechanism (RFC 7628). It calls source at each login.
func OAuthBearer(source func(context.Context) (Token, error)) Mechanism {
	return &mechanism{NameOAuthBearer, func(ctx context.Context) (Exchange, error) {
		token, err := source(ctx)
		if err != nil {
			return nil, fmt.Errorf("get an OAuth token: %w", err)
		}
		message, err := token.message()
		if err != nil {
			return nil, err
		}
		return bearerSteps(message), nil
	}}
}

func (t Token) message() ([]byte, error) {
	if t.Value == "" || strings.ContainsFunc(t.Value, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, failed("the OAuth token is empty, or holds a space, a line break or a character that is not ASCII")
	}
	message := []byte("n,," + Separator + "auth=Bearer " + t.Value + Separator)
	for _, key := range slices.Sorted(maps.Keys(t.Extensions)) {
		if key == "auth" || !ValidPair(key, t.Extensions[key]) {
			return nil, failed("SASL extension %q: the name must be letters and not \"auth\", and the value printable ASCII", key)
		}
		message = append(message, key+"="+t.Extensions[key]+Separator...)
	}
	return append(message, Separator...), nil
}

// ValidPair reports whether an OAUTHBEARER message may hold a key and its value.
func ValidPair(key, value string) bool {
	notLetter := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }
	notText := func(r rune) bool { return (r < ' ' || r > '~') && r != '\t' && r != '\r' && r != '\n' }
	return key != "" && !strings.ContainsFunc(key, notLetter) && !strings.ContainsFunc(value, notText)
}

// bearerSteps sends the message. Any answer but an empty one is a refusal, which the client must acknowledge
// before the server ends the login with an error.
func bearerSteps(message []byte) stepper {
	var sent bool
	var refusal string
	return func(challenge []byte) ([]byte, bool, error) {
		switch {
		case !sent:
			sent = true
			return message, false, nil
		case refusal != "":
			return nil, false, failed("the server refused the OAuth token: %.200q", refusal)
		case len(challenge) > 0:
			refusal = string(challenge)
			return []byte(Separator), false, nil
		}
		return nil, true, nil
	}
}
