package keystore

import (
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const pemBegin, pemEnd, pemDashes = "-----BEGIN ", "-----END ", "-----"

// pemText returns the text without a byte-order mark, and with the line breaks that an environment variable spells out.
func pemText(data []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // What is not text has no blocks.
	return strings.NewReplacer(`\n`, "\n", `\r`, "\r").Replace(string(text))
}

func isPEM(data []byte) bool { return strings.Contains(pemText(data), pemBegin) }

// pemBlocks differs from encoding/pem in two ways. It needs no line breaks, since a properties file drops them or
// turns them into spaces. And it fails at a damaged block, so that half a file does not pass for a whole one.
func pemBlocks(data []byte) ([]*pem.Block, error) {
	var blocks []*pem.Block
	for i, text := range strings.Split(pemText(data), pemBegin)[1:] {
		label, rest, _ := strings.Cut(text, pemDashes)
		body, _, ended := strings.Cut(rest, pemEnd+label+pemDashes)
		if !ended {
			return nil, damaged(fmt.Errorf("PEM block %d has no END line", i+1))
		}
		block := &pem.Block{Type: label, Headers: map[string]string{}}
		words := strings.Fields(body)
		for ; len(words) > 1 && strings.HasSuffix(words[0], ":"); words = words[2:] {
			block.Headers[strings.TrimSuffix(words[0], ":")] = words[1]
		}
		var err error
		if block.Bytes, err = base64.StdEncoding.DecodeString(strings.Join(words, "")); err != nil {
			return nil, damaged(fmt.Errorf("PEM block %d is not base64", i+1))
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}

func pemCertificates(blocks []*pem.Block) (certs []*x509.Certificate, err error) {
	for _, block := range blocks {
		if block.Type == "CERTIFICATE" || block.Type == "X509 CERTIFICATE" {
			if certs, err = appendCertificate(certs, block.Bytes); err != nil {
				return nil, err
			}
		}
	}
	return certs, nil
}

func pemTrusted(data []byte, _ string) ([]*x509.Certificate, error) {
	blocks, err := pemBlocks(data)
	if err != nil {
		return nil, err
	}
	return pemCertificates(blocks)
}

func pemKeys(data []byte, _, keyPassword string) (found contents, err error) {
	blocks, err := pemBlocks(data)
	if err != nil {
		return found, err
	}
	for _, block := range blocks {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		if len(found.keys) == maxKeys {
			return found, errTooManyKeys
		}
		key, err := pemKey(block, keyPassword)
		if err != nil {
			return found, err
		}
		found.keys = append(found.keys, key)
	}
	found.certs, err = pemCertificates(blocks)
	return found, err
}

func pemKey(block *pem.Block, password string) (crypto.PrivateKey, error) {
	if block.Type == "ENCRYPTED PRIVATE KEY" {
		return decryptKey(block.Bytes, password)
	}
	if block.Headers["DEK-Info"] == "" {
		return parseKey(block.Bytes)
	}
	der, err := x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // Weak, but openssl still writes it.
	if err == nil {
		if key, err := parseKey(der); err == nil {
			return key, nil
		}
	}
	return nil, passwordError("key", password)
}

// parseKey reads PKCS#8, PKCS#1 or SEC 1. It drops the parsers' errors, which may quote the key's bytes.
func parseKey(der []byte) (crypto.PrivateKey, error) {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	return nil, errors.New("the private key is damaged, or is not RSA, Ed25519 or ECDSA on a NIST curve")
}
