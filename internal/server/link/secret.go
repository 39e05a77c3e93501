package link

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"sync"

	"github.com/klamm-io/klamm/internal/server/config"
)

// Nodes that share a secret derive one key from it, and prove to each other in TLS 1.3 that they hold that key.
// A certificate only carries the key, so neither its names nor its dates count.
//
// Whoever sees the public key can try guesses at the secret. So the node that dialed is the TLS server, which shows
// its key first: a stranger who calls is shown none. That leaves one who answers in a node's place, who could as well
// choose the salt, so it is fixed.
const (
	keySalt       = "klamm cluster.secret, version 1"
	keyIterations = 600_000
)

var errOtherSecret = errors.New("the two nodes differ in cluster.secret; give every node the same")

// keys holds a func() (*tls.Certificate, error) for the hash of each secret, so that the nodes of one process derive
// a key once between them.
var keys sync.Map

// keyOf takes a tenth of a second at its first call for a secret.
func keyOf(secret config.Secret) (*tls.Certificate, error) {
	derive := sync.OnceValues(func() (*tls.Certificate, error) { return deriveKey(secret) })
	first, _ := keys.LoadOrStore(sha256.Sum256([]byte(secret)), derive)
	return first.(func() (*tls.Certificate, error))()
}

func deriveKey(secret config.Secret) (*tls.Certificate, error) {
	seed, err := pbkdf2.Key(sha256.New, string(secret), []byte(keySalt), keyIterations, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key, blank := ed25519.NewKeyFromSeed(seed), new(x509.Certificate)
	der, err := x509.CreateCertificate(rand.Reader, blank, blank, key.Public(), key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}

// secretTLS returns the settings for both ends. They show the key of the first secret, and accept that of any.
func secretTLS(secrets []config.Secret) *tls.Config {
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		ClientAuth:                  tls.RequireAnyClientCert,
		InsecureSkipVerify:          true, // VerifyConnection takes its place.
		GetCertificate:              func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return keyOf(secrets[0]) },
		GetClientCertificate:        func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return keyOf(secrets[0]) },
		VerifyConnection: func(state tls.ConnectionState) error {
			isShown := func(secret config.Secret) bool {
				key, err := keyOf(secret)
				return err == nil && key.PrivateKey.(ed25519.PrivateKey).Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey)
			}
			if !slices.ContainsFunc(secrets, isShown) {
				return errOtherSecret
			}
			return nil
		},
	}
}
