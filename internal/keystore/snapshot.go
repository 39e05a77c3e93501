package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// Snapshot is what a source held at one moment. Taking and comparing snapshots is cheap, and decoding one is not.
type Snapshot struct {
	source *Source
	data   []byte
}

// Equal reports whether both have the same source and content.
func (s Snapshot) Equal(other Snapshot) bool {
	return s.source != nil && other.source != nil && *s.source == *other.source && bytes.Equal(s.data, other.data)
}

// Identity returns each key that has a valid certificate, with its chain in order. There is at least one.
func (s Snapshot) Identity() ([]tls.Certificate, error) {
	identities, err := s.identity()
	return identities, s.source.blame("key store", err)
}

// Trusted returns the certificates that the store trusts. There is at least one.
func (s Snapshot) Trusted() ([]*x509.Certificate, error) {
	certs, err := s.trusted()
	return certs, s.source.blame("trust store", err)
}

func (s Snapshot) identity() ([]tls.Certificate, error) {
	format, err := formatOf(s.data)
	if err != nil {
		return nil, err
	}
	found, err := format.keys(s.data, s.source.Password, cmp.Or(s.source.KeyPassword, s.source.Password))
	if err != nil {
		return nil, err
	}
	return found.identities(time.Now())
}

func (s Snapshot) trusted() ([]*x509.Certificate, error) {
	format, err := formatOf(s.data)
	if err != nil {
		return nil, err
	}
	certs, err := format.trusted(s.data, s.source.Password)
	if err == nil && len(certs) == 0 {
		return nil, errors.New("it holds no certificate")
	}
	return certs, err
}

// format decodes one kind of file, as a key store or as a trust store.
type format struct {
	keys    func(data []byte, password, keyPassword string) (contents, error)
	trusted func(data []byte, password string) ([]*x509.Certificate, error)
}

func formatOf(data []byte) (format, error) {
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		return format{}, errors.New("it is empty")
	case bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")):
		return format{jksKeys, jksTrusted}, nil
	case bytes.HasPrefix(data, []byte("\xce\xce\xce\xce")):
		return format{}, errors.New("JCEKS is not supported; convert it with keytool -importkeystore -deststoretype PKCS12")
	case bytes.HasPrefix(data, []byte("\x30\x80")):
		return format{}, errors.New("it is in BER, as Bouncy Castle writes PKCS#12; convert it with keytool -importkeystore")
	case isPKCS12(data):
		return format{pkcs12Keys, pkcs12Trusted}, nil
	case isPEM(data):
		return format{pemKeys, pemTrusted}, nil
	}
	return format{}, errors.New("it is not PEM, PKCS#12 or JKS; if it is DER or base64, convert or decode it first")
}

// contents is what a key store holds, in no order.
type contents struct {
	keys  []crypto.PrivateKey
	certs []*x509.Certificate
}

func appendCertificate(certs []*x509.Certificate, der []byte) ([]*x509.Certificate, error) {
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("certificate %d cannot be used: %w", len(certs)+1, err)
	}
	return append(certs, cert), nil
}

// passwordError is the error for a password that does not open what it is for.
func passwordError(what, password string) error {
	if password == "" {
		return fmt.Errorf("the %s is encrypted, and no password is set", what)
	}
	return fmt.Errorf("wrong password for the %s, or the %[1]s is damaged", what)
}

func damaged(err error) error { return fmt.Errorf("it is damaged or cut short: %w", err) }
