package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// PartialError says which of the things named in an [Admin] call failed, be it one or all. The others
// succeeded. K is string for topics and groups, int32 for brokers, and [TopicPartition] for partitions.
//
// [errors.Is] matches a target only if every failure does, so code that forgives [ErrTopicExists]
// cannot overlook another topic's failure. [errors.As] looks at each failure in turn.
type PartialError[K string | int32 | TopicPartition] struct {
	Op     string // Such as "create topic".
	Failed map[K]error
}

// partial returns nil if nothing failed.
func partial[K string | int32 | TopicPartition](op string, failed map[K]error) error {
	if len(failed) == 0 {
		return nil
	}
	return &PartialError[K]{Op: op, Failed: failed}
}

// Error describes the first few failures, and counts the rest.
func (e *PartialError[K]) Error() string {
	const shown = 3
	var parts []string
	for _, key := range e.sorted()[:min(shown, len(e.Failed))] {
		format := "%q: %v"
		if _, broker := any(key).(int32); broker {
			format = "%d: %v"
		}
		parts = append(parts, fmt.Sprintf(format, any(key), e.Failed[key]))
	}
	if more := len(e.Failed) - shown; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return e.Op + " " + strings.Join(parts, "; ")
}

// Is reports whether every failure matches target.
func (e *PartialError[K]) Is(target error) bool {
	for _, err := range e.Failed {
		if !errors.Is(err, target) {
			return false
		}
	}
	return len(e.Failed) > 0
}

// As finds the first failure that matches target.
func (e *PartialError[K]) As(target any) bool {
	return slices.ContainsFunc(e.sorted(), func(key K) bool { return errors.As(e.Failed[key], target) })
}

func (e *PartialError[K]) sorted() []K {
	return slices.SortedFunc(maps.Keys(e.Failed), func(x, y K) int {
		switch x := any(x).(type) {
		case TopicPartition:
			return x.Compare(any(y).(TopicPartition))
		case int32:
			return cmp.Compare(x, any(y).(int32))
		}
		return strings.Compare(any(x).(string), any(y).(string))
	})
}

var errLeftOut = fmt.Errorf("%w: the broker's reply left it out", ErrProtocol)

// outcomes collects what became of each thing in a call, from any goroutine.
type outcomes[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
	failed map[K]error
}

func newOutcomes[K comparable, V any]() *outcomes[K, V] { return outcomesFor[K, V](0) }

// outcomesFor has room for so many values. To grow a map of thousands costs more than to fill it.
func outcomesFor[K comparable, V any](count int) *outcomes[K, V] {
	return &outcomes[K, V]{values: make(map[K]V, count), failed: map[K]error{}}
}

// set records value, unless there is an error.
func (o *outcomes[K, V]) set(key K, value V, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		o.failed[key] = err
	} else {
		o.values[key] = value
	}
}

func (o *outcomes[K, V]) fail(err error, keys ...K) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, key := range keys {
		o.failed[key] = err
	}
}

// get returns an outcome. To have none is a failure.
func (o *outcomes[K, V]) get(key K) (V, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	value, ok := o.values[key]
	if err := o.failed[key]; ok || err != nil {
		return value, err
	}
	return value, errLeftOut
}

// persist calls attempt with the keys that are still open, until each has a value or has failed for good.
func persist[K comparable, V any](ctx context.Context, a *Admin, keys []K, attempt func(open []K, out *outcomes[K, V])) (map[K]V, map[K]error) {
	values, failed := map[K]V{}, map[K]error{}
	open := distinct(keys)
	for failures := 1; len(open) > 0; failures++ {
		out := newOutcomes[K, V]()
		attempt(open, out)
		open = slices.DeleteFunc(slices.Clone(open), func(key K) bool {
			value, err := out.get(key)
			if err == nil {
				values[key] = value
				delete(failed, key)
				return true
			}
			if last := failed[key]; ctx.Err() != nil && errors.Is(err, ctx.Err()) && (last != nil || errors.Is(ctx.Err(), err)) {
				err = cluster.Expired(ctx, last) // What kept it from succeeding says more than the deadline.
			}
			failed[key] = err
			return ctx.Err() != nil && errors.Is(err, ctx.Err()) || !worthRetrying(err)
		})
		if len(open) > 0 && transport.Sleep(ctx, a.backoff.Delay(failures)) != nil {
			for _, key := range open {
				failed[key] = cluster.Expired(ctx, failed[key])
			}
			break
		}
	}
	return values, failed
}

// worthRetrying differs from the producer's rule: to an administrator, an unknown topic is an answer,
// and so is an election with no candidate.
func worthRetrying(err error) bool {
	return transport.Retriable(err) && !isUnknownTopic(err) &&
		!errors.Is(err, kerr.PreferredLeaderNotAvailable) && !errors.Is(err, kerr.EligibleLeadersNotAvailable)
}

func isUnknownTopic(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

// mayHaveApplied reports whether a change that failed with err may have been made all the same.
func mayHaveApplied(err error) bool {
	// A controller that loses its role says NOT_CONTROLLER of changes that its successor may yet commit.
	return transport.MaybeSent(err) || errors.Is(err, kerr.RequestTimedOut) || errors.Is(err, kerr.NotController) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

// ask makes one attempt at a request to one broker.
func ask[R kmsg.Response](ctx context.Context, a *Admin, broker transport.Node, req kmsg.Request) (R, error) {
	resp, err := a.cluster.Network().Do(ctx, transport.Target{Node: broker}, req)
	typed, _ := resp.(R)
	return typed, err
}

// distinct returns keys in their order, without repeats.
func distinct[K comparable](keys []K) []K {
	seen := make(map[K]bool, len(keys))
	return slices.DeleteFunc(slices.Clone(keys), func(key K) bool {
		repeat := seen[key]
		seen[key] = true
		return repeat
	})
}

// inOrder returns the values of those keys that have one.
func inOrder[K comparable, V any](keys []K, values map[K]V) []V {
	var ordered []V
	for _, key := range distinct(keys) {
		if value, ok := values[key]; ok {
			ordered = append(ordered, value)
		}
	}
	return ordered
}
