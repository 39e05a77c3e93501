package login

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/klamm-io/klamm/internal/notify"
)

const (
	// fetchGap is the least time from the end of one fetch of an issuer's keys to the start of the next.
	fetchGap = 3 * time.Second
	// retryAfter is how soon a fetch that failed is repeated if no login needs it.
	retryAfter = time.Minute
)

// keySet holds an issuer's keys. It fetches them at intervals, so that a key that was withdrawn stops working, and
// when a token names one that it lacks. While the issuer is down, it keeps those that it has.
type keySet struct {
	source keySource
	client *http.Client
	logger *slog.Logger
	wanted chan struct{}

	mu             sync.Mutex
	keys           []jose.JSONWebKey
	err            error // Of the last fetch.
	begun, ended   int   // Counts of fetches.
	nextFetchEnded chan struct{}
}

func newKeySet(source keySource, client *http.Client, logger *slog.Logger) *keySet {
	return &keySet{source: source, client: client, logger: logger, wanted: make(chan struct{}, 1), nextFetchEnded: make(chan struct{})}
}

func hasKey(keys []jose.JSONWebKey, id string) bool {
	return id != "" && slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool { return key.KeyID == id })
}

func (s *keySet) current() []jose.JSONWebKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys
}

// await returns once the set has a key, or a fetch that began after the call has shown that the issuer does not.
func (s *keySet) await(ctx context.Context, id string) error {
	s.mu.Lock()
	fresh := s.begun + 1
	s.mu.Unlock()
	for {
		ended, err := s.ask(id, fresh)
		if ended == nil {
			return err
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return errors.New("the connection ended while it waited for the issuer's keys")
		}
	}
}

// ask returns the outcome of await, or else what to wait for.
func (s *keySet) ask(id string, fresh int) (ended <-chan struct{}, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case hasKey(s.keys, id):
		return nil, nil
	case s.ended >= fresh:
		return nil, s.err
	case s.begun == s.ended:
		notify.Send(s.wanted)
	}
	return s.nextFetchEnded, nil
}

func (s *keySet) run(ctx context.Context) {
	for ctx.Err() == nil {
		interval := s.source.refresh
		if s.update(ctx) != nil {
			interval = min(interval, retryAfter)
		}
		notify.Sleep(ctx, fetchGap)
		select {
		case <-s.wanted:
		case <-time.After(interval - fetchGap):
		case <-ctx.Done():
		}
	}
}

func (s *keySet) update(ctx context.Context) error {
	s.mu.Lock()
	s.begun++
	s.mu.Unlock()
	keys, err := s.source.fetch(ctx, s.client)
	switch failedBefore := s.store(keys, err); {
	case ctx.Err() != nil:
	case err != nil && !failedBefore:
		s.logger.Warn("cannot fetch the keys of the OAuth issuer; only those fetched before will work", "error", err)
	case err == nil && failedBefore:
		s.logger.Info("fetched the keys of the OAuth issuer again", "keys", len(keys))
	}
	return err
}

func (s *keySet) store(keys []jose.JSONWebKey, err error) (failedBefore bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	failedBefore = s.err != nil
	if s.err = nil; err != nil {
		s.err = fmt.Errorf("fetch the issuer's keys: %w", err)
	} else {
		s.keys = keys
	}
	s.ended++
	close(s.nextFetchEnded)
	s.nextFetchEnded = make(chan struct{})
	return failedBefore
}
