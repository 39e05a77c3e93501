package testcert

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// File writes the parts to a private file in a new temporary folder, and returns its path.
func File(tb testing.TB, name string, parts ...[]byte) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	must(tb, os.WriteFile(path, bytes.Join(parts, nil), 0o600))
	return path
}

// PEM encodes certificates in the given order.
func PEM(certs ...*x509.Certificate) (text []byte) {
	for _, cert := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return text
}

// PEM returns a trust store that holds the root.
func (a *Authority) PEM() []byte { return PEM(a.root) }

// PKCS12 returns a trust store that holds the root, marked as Java wants it.
func (a *Authority) PKCS12(tb testing.TB, password string) []byte {
	tb.Helper()
	data, err := pkcs12.Modern2023.EncodeTrustStore([]*x509.Certificate{a.root}, password)
	must(tb, err)
	return data
}

// JKS returns a trust store that holds the root.
func (a *Authority) JKS(tb testing.TB, password string) []byte {
	tb.Helper()
	store := jks.New()
	must(tb, store.SetTrustedCertificateEntry("root", jks.TrustedCertificateEntry{Certificate: jksCertificate(a.root)}))
	return encodeJKS(tb, store, password)
}

// ChainPEM returns the certificate, followed by any intermediate authorities.
func (l *Leaf) ChainPEM() []byte { return PEM(l.Chain...) }

// KeyPEM returns the key in PKCS#8, not encrypted.
func (l *Leaf) KeyPEM(tb testing.TB) []byte {
	tb.Helper()
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: l.pkcs8(tb)})
}

// PEM returns a key store: the key and then the chain.
func (l *Leaf) PEM(tb testing.TB) []byte {
	tb.Helper()
	return append(l.KeyPEM(tb), l.ChainPEM()...)
}

// PKCS12 returns a key store.
func (l *Leaf) PKCS12(tb testing.TB, password string) []byte {
	tb.Helper()
	data, err := pkcs12.Modern2023.Encode(l.Key, l.Certificate, l.Chain[1:], password)
	must(tb, err)
	return data
}

// JKS returns a key store.
func (l *Leaf) JKS(tb testing.TB, password, keyPassword string) []byte {
	tb.Helper()
	entry := jks.PrivateKeyEntry{PrivateKey: l.pkcs8(tb)}
	for _, cert := range l.Chain {
		entry.CertificateChain = append(entry.CertificateChain, jksCertificate(cert))
	}
	store := jks.New()
	must(tb, store.SetPrivateKeyEntry("key", entry, []byte(keyPassword)))
	return encodeJKS(tb, store, password)
}

func (l *Leaf) pkcs8(tb testing.TB) []byte {
	tb.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(l.Key)
	must(tb, err)
	return der
}

func jksCertificate(cert *x509.Certificate) jks.Certificate {
	return jks.Certificate{Type: "X.509", Content: cert.Raw}
}

func encodeJKS(tb testing.TB, store jks.KeyStore, password string) []byte {
	tb.Helper()
	var data bytes.Buffer
	must(tb, store.Store(&data, []byte(password)))
	return data.Bytes()
}
