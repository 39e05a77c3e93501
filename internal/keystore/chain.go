package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// clockSkew lets a certificate be used at once although its authority's clock is ahead.
	clockSkew = 5 * time.Minute

	maxKeys        = 16
	maxChainLength = 16
)

var errTooManyKeys = fmt.Errorf("it holds more than %d private keys", maxKeys)

// identities pairs the keys with their chains. A key that cannot be used is an error only if no other can.
func (c contents) identities(now time.Time) ([]tls.Certificate, error) {
	switch {
	case len(c.keys) == 0:
		return nil, errors.New("it holds no private key; is it a trust store, or the certificate alone?")
	case len(c.certs) == 0:
		return nil, errors.New("it holds a private key but no certificate")
	}
	var identities []tls.Certificate
	var failure error
	for _, key := range c.keys {
		leaf, err := c.leafOf(key, now)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		identities = append(identities, tls.Certificate{PrivateKey: key, Leaf: leaf, Certificate: c.chainOf(leaf)})
	}
	if len(identities) == 0 {
		return nil, failure
	}
	return identities, nil
}

// leafOf returns the key's certificate. A renewal may have left several, and then the first valid one counts.
func (c contents) leafOf(key crypto.PrivateKey, now time.Time) (*x509.Certificate, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, errors.New("the private key cannot sign; use RSA, ECDSA or Ed25519")
	}
	public := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	failure := errors.New("the private key and the certificate do not match")
	for _, cert := range c.certs {
		switch {
		case !public.Equal(cert.PublicKey):
		case now.After(cert.NotAfter):
			failure = fmt.Errorf("the certificate of %q expired at %s; renew it", cert.Subject, cert.NotAfter.Format(time.RFC3339))
		case now.Add(clockSkew).Before(cert.NotBefore):
			failure = fmt.Errorf("the certificate of %q is not valid until %s; check the clock", cert.Subject, cert.NotBefore.Format(time.RFC3339))
		default:
			return cert, nil
		}
	}
	return nil, failure
}

// chainOf follows the issuers up from leaf for as long as the store has them. Other certificates are left out.
func (c contents) chainOf(leaf *x509.Certificate) [][]byte {
	chain := [][]byte{leaf.Raw}
	for last := leaf; len(chain) < maxChainLength; {
		i := slices.IndexFunc(c.certs, func(cert *x509.Certificate) bool {
			return issued(cert, last) && !slices.ContainsFunc(chain, func(der []byte) bool { return bytes.Equal(der, cert.Raw) })
		})
		if i < 0 {
			break
		}
		last = c.certs[i]
		chain = append(chain, last.Raw)
	}
	return chain
}

// issued goes by names and key ids. Signatures are for the peer to check.
func issued(issuer, cert *x509.Certificate) bool {
	idsAgree := len(issuer.SubjectKeyId) == 0 || len(cert.AuthorityKeyId) == 0 || bytes.Equal(issuer.SubjectKeyId, cert.AuthorityKeyId)
	return idsAgree && bytes.Equal(issuer.RawSubject, cert.RawIssuer)
}
