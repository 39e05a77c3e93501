package keystore

import (
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"hash"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

// maxIterations keeps the derivation of a key to seconds. Tools ask for 2,048 to 600,000.
const maxIterations = 5_000_000

var (
	oidPBKDF2     = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 12}
	oidPBES2      = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 13}
	oidPBMAC1     = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 14}
	oidHMACSHA256 = asn1.ObjectIdentifier{1, 2, 840, 113549, 2, 9}

	hashes = map[string]func() hash.Hash{
		"": sha1.New, "1.2.840.113549.2.7": sha1.New, "1.2.840.113549.2.9": sha256.New, "1.2.840.113549.2.11": sha512.New,
	}
	aesKeyBytes = map[string]int{"2.16.840.1.101.3.4.1.2": 16, "2.16.840.1.101.3.4.1.22": 24, "2.16.840.1.101.3.4.1.42": 32}

	errKeyScheme = errors.New("the key's encryption is not supported; encrypt it again with openssl pkcs8 -topk8 -v2 aes256")
	errOldStore  = errors.New("under this old encryption, a key store must hold exactly one key, and a trust store only " +
		"entries that keytool has imported; convert it with keytool -importkeystore of Java 17 or later, or use PEM")
)

// scheme says how a password encrypts something (RFC 8018).
type scheme pkix.AlgorithmIdentifier

// derivation is the parameters of PBKDF2. The older schemes have only the first two.
type derivation struct {
	Salt       []byte
	Iterations int
	KeyBytes   int                      `asn1:"optional"`
	Hash       pkix.AlgorithmIdentifier `asn1:"optional"`
}

// parameters returns how the scheme derives its key and, for PBES2, its cipher. It refuses one that would take too long.
func (s scheme) parameters() (kdf derivation, encryption pkix.AlgorithmIdentifier, err error) {
	der := s.Parameters.FullBytes
	if s.Algorithm.Equal(oidPBES2) {
		var parts struct{ KDF, Cipher pkix.AlgorithmIdentifier }
		if err := unmarshal(der, &parts); err != nil {
			return kdf, encryption, err
		}
		if !parts.KDF.Algorithm.Equal(oidPBKDF2) {
			return kdf, encryption, errKeyScheme
		}
		der, encryption = parts.KDF.Parameters.FullBytes, parts.Cipher
	}
	if err = unmarshal(der, &kdf); err == nil && kdf.Iterations > maxIterations {
		err = fmt.Errorf("its encryption takes %d iterations, and the limit is %d", kdf.Iterations, maxIterations)
	}
	return kdf, encryption, err
}

// decrypt undoes PBES2 with AES, and leaves the padding. A wrong password gives noise.
func (s scheme) decrypt(data []byte, password string) ([]byte, error) {
	kdf, encryption, err := s.parameters()
	if err != nil {
		return nil, err
	}
	newHash, keyBytes, iv := hashes[kdf.Hash.Algorithm.String()], aesKeyBytes[encryption.Algorithm.String()], encryption.Parameters.Bytes
	switch {
	case (newHash == nil || keyBytes == 0) && password == "":
		return nil, passwordError("store", password)
	case newHash == nil || keyBytes == 0:
		return nil, errOldStore
	case len(iv) != aes.BlockSize || len(data)%aes.BlockSize != 0:
		return nil, damaged(errors.New("not whole blocks of AES"))
	}
	key, err := pbkdf2.Key(newHash, password, kdf.Salt, kdf.Iterations, keyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	plain := make([]byte, len(data))
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, data)
	return plain, nil
}

// decryptKey reads an EncryptedPrivateKeyInfo of PKCS#8.
func decryptKey(der []byte, password string) (crypto.PrivateKey, error) {
	var info struct {
		Scheme scheme
		Bytes  []byte
	}
	if err := unmarshal(der, &info); err != nil {
		return nil, err
	}
	_, encryption, err := info.Scheme.parameters()
	if err != nil {
		return nil, err
	}
	var key crypto.PrivateKey
	switch {
	case aesKeyBytes[encryption.Algorithm.String()] != 0:
		var plain []byte
		if plain, err = info.Scheme.decrypt(info.Bytes, password); err != nil {
			return nil, err
		}
		key, err = parseKey(plain)
	case encryption.Algorithm.Equal(pkcs8.TripleDESCBC.OID()):
		if size := pkcs8.TripleDESCBC.IVSize(); len(encryption.Parameters.Bytes) != size || len(info.Bytes)%size != 0 {
			return nil, damaged(errors.New("not whole blocks of 3DES")) // The library would panic.
		}
		key, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	case isPKCS12Scheme(info.Scheme.Algorithm):
		key, err = decryptAsPKCS12(der, password)
	default:
		return nil, errKeyScheme
	}
	if err != nil {
		return nil, passwordError("key", password)
	}
	return key, nil
}

// isPKCS12Scheme reports whether oid is SHA-1 with three-key 3DES or with RC2.
func isPKCS12Scheme(oid asn1.ObjectIdentifier) bool {
	switch oid.String() {
	case "1.2.840.113549.1.12.1.3", "1.2.840.113549.1.12.1.5", "1.2.840.113549.1.12.1.6":
		return true
	}
	return false
}

// decryptAsPKCS12 reads a key under a scheme such as PBE-SHA1-3DES, which is what Kafka on older Javas requires of an
// encrypted PEM key. The library has those schemes only for whole stores, so this puts a store around the key.
func decryptAsPKCS12(der []byte, password string) (crypto.PrivateKey, error) {
	type algorithm struct {
		Type       asn1.ObjectIdentifier
		Parameters any
	}
	shrouded := bag{Type: oidShroudedKeyBag, Value: asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: der}}
	safes := marshal([]octets{{oidData, marshal([]bag{shrouded})}, {oidData, marshal([]bag{})}})

	sha := pkix.AlgorithmIdentifier{Algorithm: oidHMACSHA256}
	kdf := derivation{Salt: make([]byte, 16), Iterations: 1, KeyBytes: sha256.Size, Hash: sha}
	macKey, err := pbkdf2.Key(sha256.New, password, kdf.Salt, kdf.Iterations, kdf.KeyBytes)
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, macKey)
	mac.Write(safes)
	digest := []any{algorithm{oidPBMAC1, []any{algorithm{oidPBKDF2, kdf}, sha}}, mac.Sum(nil)}

	store := marshal([]any{3, octets{oidData, safes}, []any{digest, kdf.Salt}})
	blocks, err := pkcs12.ToPEM(store, password) //nolint:staticcheck // Nothing else takes a store with no certificate.
	if err != nil {
		return nil, err
	}
	return parseKey(blocks[0].Bytes)
}

func marshal(value any) []byte {
	der, err := asn1.Marshal(value)
	if err != nil {
		panic(err) // Only a type can be wrong, and those are fixed.
	}
	return der
}
