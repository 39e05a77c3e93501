package login

import (
	"cmp"
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm-io/klamm/internal/server/config"
)

const (
	fetchTimeout     = 5 * time.Second
	maxDocumentBytes = 1 << 20
	maxKeys          = 100
	minRSABits       = 2048
)

// keySource says where an issuer's keys are. Listeners with the same source share them.
type keySource struct {
	issuer, url string
	refresh     time.Duration
}

// sourceOf returns the zero value for a listener without OAUTHBEARER.
func sourceOf(settings config.OAuth) keySource {
	if settings.Issuer == "" && settings.JWKSURL == "" {
		return keySource{}
	}
	return keySource{settings.Issuer, settings.JWKSURL, settings.Refresh}
}

func (s keySource) fetch(ctx context.Context, client *http.Client) (_ []jose.JSONWebKey, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	address := s.url
	if address == "" {
		if address, err = s.discover(ctx, client); err != nil {
			return nil, err
		}
	}
	document, err := read(ctx, client, address)
	if err != nil {
		return nil, err
	}
	return parseKeys(document)
}

// discover asks the issuer where its keys are (OpenID Connect Discovery).
func (s keySource) discover(ctx context.Context, client *http.Client) (string, error) {
	document, err := read(ctx, client, strings.TrimSuffix(s.issuer, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return "", err
	}
	var found struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	switch err := json.Unmarshal(document, &found); {
	case err != nil:
		return "", fmt.Errorf("the issuer's discovery document is not JSON: %w", err)
	case found.Issuer != s.issuer:
		return "", fmt.Errorf("the issuer calls itself %.200q; sasl.oauthbearer.expected.issuer must be exactly that", found.Issuer)
	case strings.HasPrefix(found.Keys, "https://"), strings.HasPrefix(found.Keys, "http://") && strings.HasPrefix(s.issuer, "http://"):
		return found.Keys, nil
	}
	return "", fmt.Errorf("the issuer says that its keys are at %.200q, which is not an https URL", found.Keys)
}

func read(ctx context.Context, client *http.Client, address string) ([]byte, error) {
	body, err := open(ctx, client, address)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	document, err := io.ReadAll(io.LimitReader(body, maxDocumentBytes+1))
	if len(document) > maxDocumentBytes {
		return nil, fmt.Errorf("the issuer's document is over the limit of %d bytes", maxDocumentBytes)
	}
	return document, err
}

func open(ctx context.Context, client *http.Client, address string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("the address of the issuer or of its keys is not a URL") // It may hold a password.
	}
	if req.URL.Scheme == "file" {
		return os.Open(pathOf(req.URL))
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		resp.Body.Close()
		return nil, fmt.Errorf("%s answered with HTTP status %d", req.URL.Redacted(), resp.StatusCode)
	}
	return resp.Body, nil
}

// pathOf drops the slash that a file URL has before a Windows drive.
func pathOf(file *url.URL) string {
	path := cmp.Or(file.Opaque, file.Path)
	if bare := strings.TrimPrefix(path, "/"); filepath.VolumeName(bare) != "" {
		return bare
	}
	return path
}

// parseKeys returns the keys of a JWK set that are fit to check signatures, and passes over others (RFC 7517).
func parseKeys(document []byte) (keys []jose.JSONWebKey, _ error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if json.Unmarshal(document, &set) != nil || set.Keys == nil {
		return nil, errors.New("the document that should hold the issuer's keys is not a JWK set")
	}
	if len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("the issuer has %d keys, and the limit is %d", len(set.Keys), maxKeys)
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || !key.IsPublic() || !key.Valid() || key.Use != "" && key.Use != "sig" {
			continue
		}
		if public, isRSA := key.Key.(*rsa.PublicKey); !isRSA || public.N.BitLen() >= minRSABits {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
