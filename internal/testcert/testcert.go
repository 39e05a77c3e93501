// Package testcert makes authorities, certificates and key stores for tests. Keys are ECDSA, which is quick.
// Certificates are valid from 1990 to 2090, and so also by the clock of a testing/synctest bubble.
package testcert

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"
)

// Authority signs certificates.
type Authority struct {
	Certificate *x509.Certificate

	key   crypto.Signer
	root  *x509.Certificate
	chain []*x509.Certificate // From this authority up to the root, which is left out.
}

// Leaf is the identity of a server or a client.
type Leaf struct {
	Certificate *x509.Certificate
	Key         crypto.Signer
	Chain       []*x509.Certificate // Certificate, then any intermediate authorities.
}

// NewAuthority returns a root with a name of its own.
func NewAuthority(tb testing.TB) *Authority {
	tb.Helper()
	key, template := newKey(tb), authorityTemplate()
	root := sign(tb, template, key, template, key)
	return &Authority{Certificate: root, key: key, root: root}
}

// Intermediate returns an authority that a has signed.
func (a *Authority) Intermediate(tb testing.TB) *Authority {
	tb.Helper()
	leaf := a.Sign(tb, authorityTemplate(), nil)
	return &Authority{Certificate: leaf.Certificate, key: leaf.Key, root: a.root, chain: leaf.Chain}
}

// Issue returns an identity that suits clients, and servers at the given host names or IP addresses.
func (a *Authority) Issue(tb testing.TB, subject pkix.Name, hosts ...string) *Leaf {
	tb.Helper()
	template := &x509.Certificate{Subject: subject}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.Sign(tb, template, nil)
}

// Sign is Issue for a test that needs its own dates, extensions or key. With a nil key, it makes one.
func (a *Authority) Sign(tb testing.TB, template *x509.Certificate, key crypto.Signer) *Leaf {
	tb.Helper()
	if key == nil {
		key = newKey(tb)
	}
	cert := sign(tb, template, key, a.Certificate, a.key)
	return &Leaf{Certificate: cert, Key: key, Chain: append([]*x509.Certificate{cert}, a.chain...)}
}

// Pool returns a pool that holds the root.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.root)
	return pool
}

// TLS returns the identity as crypto/tls takes it.
func (l *Leaf) TLS() tls.Certificate {
	identity := tls.Certificate{PrivateKey: l.Key, Leaf: l.Certificate}
	for _, cert := range l.Chain {
		identity.Certificate = append(identity.Certificate, cert.Raw)
	}
	return identity
}

func authorityTemplate() *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Test authority " + rand.Text()[:8]},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
}

func newKey(tb testing.TB) crypto.Signer {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, err)
	return key
}

func sign(tb testing.TB, template *x509.Certificate, key crypto.Signer, issuer *x509.Certificate, issuerKey crypto.Signer) *x509.Certificate {
	tb.Helper()
	dated := *template
	if dated.NotBefore.IsZero() {
		dated.NotBefore = time.Date(1990, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	if dated.NotAfter.IsZero() {
		dated.NotAfter = time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	der, err := x509.CreateCertificate(rand.Reader, &dated, issuer, key.Public(), issuerKey)
	must(tb, err)
	cert, err := x509.ParseCertificate(der)
	must(tb, err)
	return cert
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
