// Package keystore reads the keys and certificates that Kafka's ssl.keystore.* and ssl.truststore.* settings name:
// PEM, PKCS#12 and JKS, as keytool and openssl write them. Invariants:
//   - The content decides the format, since keytool writes PKCS#12 into files called .jks and Java reads them.
//   - A store that holds a key never lends trust to the authorities in that key's chain, unless it is PEM.
//   - An error names the file and the cause, and holds no password and no part of a key.
package keystore

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxStoreBytes is many times the size of a bundle of all the public authorities.
const maxStoreBytes = 4 << 20

// Source says where a key store or a trust store is, and how to open it. It prints without its secrets.
type Source struct {
	Type        string // JKS, PKCS12, PEM or empty. Any of them reads any format.
	Location    string // A file, or a folder of PEM files as Kubernetes or certbot lays them out.
	Password    string
	KeyPassword string // If empty, Password.

	Key, Certificates string // PEM text, in place of a Location.
}

// IsSet reports whether the source names a store at all.
func (s Source) IsSet() bool { return s.Location != "" || s.Key != "" || s.Certificates != "" }

// String names the store.
func (s Source) String() string {
	switch {
	case s.Location != "":
		return fmt.Sprintf("%q", s.Location)
	case s.IsSet():
		return "(inline PEM)"
	}
	return "(none)"
}

// GoString keeps the secrets out of %#v.
func (s Source) GoString() string { return s.String() }

// MarshalText keeps the secrets out of JSON and of logs.
func (s Source) MarshalText() ([]byte, error) { return []byte(cmp.Or(s.Location, s.String())), nil }

// Identity reads the source as a key store.
func (s Source) Identity() ([]tls.Certificate, error) {
	snapshot, err := s.ReadKeys()
	if err != nil {
		return nil, err
	}
	return snapshot.Identity()
}

// Authorities reads the source as a trust store.
func (s Source) Authorities() (*x509.CertPool, error) {
	snapshot, err := s.ReadTrust()
	if err != nil {
		return nil, err
	}
	certs, err := snapshot.Trusted()
	if err != nil {
		return nil, err
	}
	return Pool(certs), nil
}

// Pool returns a pool of the certificates.
func Pool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// ReadKeys returns what the source holds now, for [Snapshot.Identity].
func (s Source) ReadKeys() (Snapshot, error) {
	data, err := s.read([]string{"tls.key", "tls.crt"}, []string{"privkey.pem", "fullchain.pem"})
	return Snapshot{&s, data}, s.blame("key store", err)
}

// ReadTrust returns what the source holds now, for [Snapshot.Trusted].
func (s Source) ReadTrust() (Snapshot, error) {
	data, err := s.read([]string{"ca.crt"})
	return Snapshot{&s, data}, s.blame("trust store", err)
}

func (s Source) blame(role string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %v: %w", role, s, err)
}

// read returns the store's bytes. Each layout lists files that make up the store if it is a folder.
func (s Source) read(layouts ...[]string) ([]byte, error) {
	inline := s.Key + "\n" + s.Certificates
	switch {
	case !slices.Contains([]string{"", "JKS", "PKCS12", "PEM"}, strings.ToUpper(s.Type)):
		return nil, fmt.Errorf("the type %q is not supported; use PEM, PKCS12 or JKS", s.Type)
	case !s.IsSet():
		return nil, errors.New("neither a location nor PEM text is set")
	case s.Location != "" && (s.Key != "" || s.Certificates != ""):
		return nil, errors.New("both a location and PEM text are set; keep one")
	case len(inline) > maxStoreBytes:
		return nil, errTooLarge
	case s.Location == "":
		return []byte(inline), nil
	}
	if info, err := os.Stat(s.Location); err == nil && info.IsDir() {
		return readFolder(s.Location, layouts)
	}
	return readFile(s.Location)
}

var errTooLarge = fmt.Errorf("it is larger than %d MiB, which no store should be", maxStoreBytes>>20)

func readFolder(folder string, layouts [][]string) ([]byte, error) {
	for _, names := range layouts {
		if _, err := os.Lstat(filepath.Join(folder, names[0])); errors.Is(err, os.ErrNotExist) {
			continue
		}
		var parts [][]byte
		for _, name := range names {
			data, err := readFile(filepath.Join(folder, name))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			parts = append(parts, data)
		}
		return bytes.Join(parts, []byte("\n")), nil
	}
	return nil, fmt.Errorf("it is a folder without %s; name a file", strings.Join(layouts[0], " and "))
}

func readFile(path string) ([]byte, error) {
	// Opening a pipe could wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // The caller names the path.
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxStoreBytes+1))
	if len(data) > maxStoreBytes {
		return nil, errTooLarge
	}
	return data, err
}
