package keystore

import (
	"bytes"
	"crypto/x509"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
)

// openJKS, like Java, checks the store's digest only if there is a password: nothing but the keys is encrypted.
func openJKS(data []byte, password string) (jks.KeyStore, error) {
	store := jks.New(jks.WithOrderedAliases(), jks.WithCaseExactAliases())
	err := store.Load(bytes.NewReader(data), jksPassword(password))
	switch {
	case err == nil:
	case err.Error() != "got invalid digest": // The library has no sentinel. By then it has loaded every entry.
		return store, damaged(err)
	case password != "":
		return store, passwordError("store", password)
	}
	return store, nil
}

// jksPassword returns a byte for each character, which the library widens to one of Java's chars.
func jksPassword(password string) []byte {
	if latin1, err := charmap.ISO8859_1.NewEncoder().String(password); err == nil {
		return []byte(latin1)
	}
	return []byte(password)
}

func jksKeys(data []byte, password, keyPassword string) (found contents, err error) {
	store, err := openJKS(data, password)
	if err != nil {
		return found, err
	}
	for _, alias := range store.Aliases() {
		if !store.IsPrivateKeyEntry(alias) {
			continue
		}
		if len(found.keys) == maxKeys {
			return found, errTooManyKeys
		}
		entry, err := store.GetPrivateKeyEntry(alias, jksPassword(keyPassword))
		if err != nil {
			return found, passwordError("key", keyPassword)
		}
		key, err := parseKey(entry.PrivateKey)
		if err != nil {
			return found, err
		}
		found.keys = append(found.keys, key)
		for _, cert := range entry.CertificateChain {
			if found.certs, err = appendCertificate(found.certs, cert.Content); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

// jksTrusted returns what Java trusts: the trusted entries, and each key's own certificate.
func jksTrusted(data []byte, password string) (certs []*x509.Certificate, err error) {
	store, err := openJKS(data, password)
	if err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		chain, _ := store.GetPrivateKeyEntryCertificateChain(alias) // Empty for the other kind of entry.
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			chain = []jks.Certificate{entry.Certificate}
		}
		if len(chain) > 0 {
			if certs, err = appendCertificate(certs, chain[0].Content); err != nil {
				return nil, err
			}
		}
	}
	return certs, nil
}
