package keystore

import (
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"slices"
)

// The structures of PKCS#12 (RFC 7292), as far as they are needed. encoding/asn1 skips the members after those named.

var (
	oidData           = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}
	oidKeyBag         = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 1}
	oidShroudedKeyBag = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 2}
	oidCertBag        = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 3}
	oidLocalKeyID     = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 21}
	oidTrustedByJava  = asn1.ObjectIdentifier{2, 16, 840, 1, 113894, 746875, 1, 1}
)

// octets is bytes with a type: a ContentInfo of plain data, or a CertBag.
type octets struct {
	Type  asn1.ObjectIdentifier
	Bytes []byte `asn1:"tag:0,explicit"`
}

// bag is a SafeBag. With no attributes, it also has the shape of a ContentInfo.
type bag struct {
	Type       asn1.ObjectIdentifier
	Value      asn1.RawValue `asn1:"tag:0,explicit"`
	Attributes []attribute   `asn1:"set,optional"`
}

type attribute struct{ Type asn1.ObjectIdentifier }

func (b bag) isKey() bool { return b.Type.Equal(oidKeyBag) || b.Type.Equal(oidShroudedKeyBag) }

func (b bag) has(oid asn1.ObjectIdentifier) bool {
	return slices.ContainsFunc(b.Attributes, func(a attribute) bool { return a.Type.Equal(oid) })
}

func (b bag) key(password string) (crypto.PrivateKey, error) {
	if b.Type.Equal(oidKeyBag) {
		return parseKey(b.Value.Bytes)
	}
	return decryptKey(b.Value.Bytes, password)
}

func certificatesIn(bags []bag) (certs []*x509.Certificate, err error) {
	for _, bag := range bags {
		if !bag.Type.Equal(oidCertBag) {
			continue
		}
		var cert octets
		if err := unmarshal(bag.Value.Bytes, &cert); err != nil {
			return nil, err
		}
		if certs, err = appendCertificate(certs, cert.Bytes); err != nil {
			return nil, err
		}
	}
	return certs, nil
}

// readBags returns the bags of all the store's safes. It does not check the store's MAC.
func readBags(data []byte, password string) ([]bag, error) {
	var store struct {
		Version int
		Content octets
	}
	if err := unmarshal(data, &store); err != nil {
		return nil, err
	}
	var safes, bags []bag
	if err := unmarshal(store.Content.Bytes, &safes); err != nil {
		return nil, err
	}
	for _, safe := range safes {
		more, err := openSafe(safe, password)
		if err != nil {
			return nil, err
		}
		bags = append(bags, more...)
	}
	return bags, nil
}

func openSafe(safe bag, password string) (bags []bag, err error) {
	var plain []byte
	if safe.Type.Equal(oidData) {
		if err := unmarshal(safe.Value.Bytes, &plain); err != nil {
			return nil, err
		}
		err = unmarshal(plain, &bags)
		return bags, err
	}
	var encrypted struct {
		Version int
		Content struct {
			Type   asn1.ObjectIdentifier
			Scheme scheme
			Bytes  []byte `asn1:"tag:0"`
		}
	}
	if err := unmarshal(safe.Value.Bytes, &encrypted); err != nil {
		return nil, err
	}
	if plain, err = encrypted.Content.Scheme.decrypt(encrypted.Content.Bytes, password); err != nil {
		return nil, err
	}
	if unmarshal(plain, &bags) != nil {
		return nil, passwordError("store", password)
	}
	return bags, nil
}

// unmarshal ignores what follows the value, such as padding. It drops the parser's error, which helps no operator.
func unmarshal(der []byte, value any) error {
	if _, err := asn1.Unmarshal(der, value); err != nil {
		return damaged(errors.New("not valid DER"))
	}
	return nil
}
