package login

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/config"
)

const maxSubjectBytes = 1024

// algorithms are those with a public key. With any other, whoever can check a token could make one.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// bearer is OAUTHBEARER (RFC 7628), with tokens that are signed JWTs.
type bearer struct {
	inTurn   func(ctx context.Context, check func() error) error
	settings *config.OAuth
	keys     *keySet
}

func (b *bearer) step(ctx context.Context, message []byte, claim *claim) ([]byte, bool, error) {
	header, token, err := parseBearerMessage(string(message))
	if err != nil {
		return nil, false, err
	}
	claims, err := b.verify(ctx, token)
	if err == nil {
		err = claims.check(b.settings, claim)
	}
	if err != nil {
		return []byte(`{"status":"invalid_token"}`), false, err
	}
	err = claim.actAs(header.actAs)
	return nil, err == nil, err
}

// parseBearerMessage checks the form of a client's extensions, and drops them: nothing vouches for them.
func parseBearerMessage(message string) (header gs2Header, token string, err error) {
	header, rest, err := cutGS2Header(message)
	if err != nil {
		return header, "", err
	}
	rest, begins := strings.CutPrefix(rest, sasl.Separator)
	rest, ends := strings.CutSuffix(rest, sasl.Separator+sasl.Separator)
	if !begins || !ends {
		return header, "", errMalformed
	}
	for pair := range strings.SplitSeq(rest, sasl.Separator) {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || !sasl.ValidPair(key, value) || key == "auth" && token != "" {
			return header, "", errMalformed
		}
		if scheme, credentials, _ := strings.Cut(value, " "); key == "auth" && strings.EqualFold(scheme, "Bearer") {
			token = strings.TrimSpace(credentials)
		}
	}
	if token == "" {
		return header, "", errors.New("its message holds no bearer token")
	}
	return header, token, nil
}

// errUnknownKey is mended by a newer key set, if the issuer has begun to use a new key.
var errUnknownKey = errors.New("none of the issuer's keys signed the token")

// verify returns the claims of a token that the issuer has signed.
func (b *bearer) verify(ctx context.Context, token string) (claims tokenClaims, _ error) {
	var keyID string
	check := func() (err error) {
		claims, keyID, err = checkSignature(token, b.keys.current())
		return err
	}
	if err := b.inTurn(ctx, check); !errors.Is(err, errUnknownKey) {
		return claims, err
	}
	if err := b.keys.await(ctx, keyID); err != nil {
		return claims, fmt.Errorf("%w: %w", ErrUndecided, err)
	}
	err := b.inTurn(ctx, check)
	return claims, err
}

// checkSignature passes on no error of the library's, since those quote the token.
func checkSignature(token string, keys []jose.JSONWebKey) (claims tokenClaims, keyID string, _ error) {
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil {
		return claims, "", errors.New("the token is not a JWT that is signed with RSA, ECDSA or Ed25519")
	}
	header := parsed.Headers[0]
	for _, key := range keys {
		fits := (header.KeyID == "" || header.KeyID == key.KeyID) && (key.Algorithm == "" || key.Algorithm == header.Algorithm)
		if !fits || parsed.Claims(key.Key) != nil {
			continue
		}
		if parsed.UnsafeClaimsWithoutVerification(&claims.registered, &claims.all) != nil {
			return claims, header.KeyID, errors.New("the token's claims are malformed")
		}
		return claims, header.KeyID, nil
	}
	if hasKey(keys, header.KeyID) {
		return claims, header.KeyID, errors.New("the token's signature is wrong")
	}
	return claims, header.KeyID, errUnknownKey
}

// tokenClaims are what an issuer has signed.
type tokenClaims struct {
	registered jwt.Claims
	all        map[string]any
}

func (t *tokenClaims) check(settings *config.OAuth, claim *claim) error {
	claim.user, _ = t.all[settings.SubjectClaim].(string)
	c, now := &t.registered, time.Now()
	switch {
	case claim.user == "" || len(claim.user) > maxSubjectBytes:
		return fmt.Errorf("the token's claim %q is not a name of 1 to %d bytes; see sasl.oauthbearer.sub.claim.name",
			settings.SubjectClaim, maxSubjectBytes)
	case settings.Issuer != "" && c.Issuer != settings.Issuer:
		return fmt.Errorf("the token's issuer is %.200q, which is not sasl.oauthbearer.expected.issuer", c.Issuer)
	case len(settings.Audiences) > 0 && !slices.ContainsFunc(settings.Audiences, c.Audience.Contains):
		return fmt.Errorf("the token is for %.200q, which is not in sasl.oauthbearer.expected.audience", strings.Join(c.Audience, ","))
	case c.Expiry == nil:
		return errors.New("the token has no expiry")
	case !now.Before(c.Expiry.Time().Add(settings.ClockSkew)):
		return fmt.Errorf("the token expired at %s", c.Expiry.Time().UTC().Format(time.RFC3339))
	case c.NotBefore.Time().After(now.Add(settings.ClockSkew)):
		return fmt.Errorf("the token is not valid until %s; check the clocks", c.NotBefore.Time().UTC().Format(time.RFC3339))
	}
	if claim.expires = c.Expiry.Time(); !now.Before(claim.expires) {
		claim.expires = claim.expires.Add(settings.ClockSkew)
	}
	return nil
}
