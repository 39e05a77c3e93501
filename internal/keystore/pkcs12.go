package keystore

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"errors"
	"slices"

	"software.sslmate.com/src/go-pkcs12"
)

// The library decodes two shapes of file, under any encryption: one key with certificates, and trusted certificates
// alone. For every other shape this file goes through the bags itself, which it can do unless RC2 or 3DES hides them.

// isPKCS12 looks for the start of a sequence whose first member is the version, 3.
func isPKCS12(data []byte) bool {
	return data[0] == 0x30 && bytes.Contains(data[:min(len(data), 9)], []byte{2, 1, 3})
}

func pkcs12Keys(data []byte, password, keyPassword string) (found contents, err error) {
	key, first, others, err := pkcs12.DecodeChain(data, password)
	if err == nil {
		return contents{[]crypto.PrivateKey{key}, append([]*x509.Certificate{first}, others...)}, nil
	}
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return found, passwordError("store", password)
	}
	bags, err := readBags(data, password)
	if err != nil {
		return found, err
	}
	for _, bag := range bags {
		if !bag.isKey() {
			continue
		}
		if len(found.keys) == maxKeys {
			return found, errTooManyKeys
		}
		key, err := bag.key(keyPassword)
		if err != nil && keyPassword != password {
			key, err = bag.key(password) // For PKCS#12, keytool ignores the key password that it is given.
		}
		if err != nil {
			return found, err
		}
		found.keys = append(found.keys, key)
	}
	found.certs, err = certificatesIn(bags)
	return found, err
}

// pkcs12Trusted returns what Java trusts: the marked certificates, and each key's own. In a store with no key, it also
// takes those that openssl has left unmarked, which can be there for no other purpose.
func pkcs12Trusted(data []byte, password string) ([]*x509.Certificate, error) {
	certs, err := pkcs12.DecodeTrustStore(data, password)
	if err == nil {
		return certs, nil
	}
	if errors.Is(err, pkcs12.ErrIncorrectPassword) && password != "" {
		return nil, passwordError("store", password)
	}
	bags, err := readBags(data, password)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(bags, bag.isKey) {
		bags = slices.DeleteFunc(bags, func(b bag) bool { return !b.has(oidTrustedByJava) && !b.has(oidLocalKeyID) })
	}
	return certificatesIn(bags)
}
