package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// workers is how many partitions are copied at once, each in requests of about requestBytes.
	workers      = 8
	requestBytes = 4 << 20
	// topicsPerRequest bounds a request or a reply that has the configs of each topic.
	topicsPerRequest = 500
	// patience is how long one request may go on failing.
	patience = time.Minute
	// lastVersionByName is the last version of Fetch and Produce that names topics, not their ids.
	lastVersionByName = 12
)

var backoff = transport.Backoff{Base: 20 * time.Millisecond, Max: time.Second}

// Options say what to copy.
type Options struct {
	Admin *client.Admin
	Dir   string
	// Topics, if any are named, are the only ones copied, and the cluster's own configs, ACLs and quotas are then left out.
	Topics []string
	// NoRecords leaves out the records, and the groups' offsets in them. What is left can be restored into Apache Kafka too.
	NoRecords bool
	// NoGroups leaves out the groups' settings and offsets. The offsets cannot be read while a coordinator is missing.
	NoGroups bool
	// NoACLs and NoQuotas leave those out.
	NoACLs, NoQuotas bool
	// Progress, if set, hears how many partitions are done. It is called one at a time.
	Progress func(done, total int)
}

// warnings collects those of one run, from any goroutine.
type warnings struct {
	mu  sync.Mutex
	set map[string]bool
}

func (w *warnings) add(warning string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.set == nil {
		w.set = map[string]bool{}
	}
	w.set[warning] = true
}

func (w *warnings) sorted() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.set))
}

// persist repeats an attempt for as long as it asks for that and patience lasts.
func persist(ctx context.Context, attempt func(ctx context.Context, repeat bool) (again bool, err error)) error {
	began := time.Now()
	for failures := 1; ; failures++ {
		brief, cancel := context.WithTimeout(ctx, patience/2) // So that a broker that hangs leaves time for the next.
		again, err := attempt(brief, failures > 1)
		if cancel(); !again || time.Since(began) > patience {
			return err
		}
		if err := transport.Sleep(ctx, backoff.Delay(failures)); err != nil {
			return err
		}
	}
}

// eachPart does the same work for all partitions, several at once, and stops at the first failure.
func eachPart[P fmt.Stringer](ctx context.Context, parts []P, progress func(done, total int), work func(context.Context, P) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	var mu sync.Mutex
	done := 0
	for _, p := range parts {
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := work(ctx, p); err != nil {
				return fmt.Errorf("partition %q: %w", p.String(), err)
			}
			mu.Lock()
			defer mu.Unlock()
			if done++; progress != nil {
				progress(done, len(parts))
			}
			return nil
		})
	}
	return group.Wait()
}

// leaders sends requests to the leaders of partitions, and follows them as they move.
type leaders struct {
	admin *client.Admin

	mu     sync.Mutex
	topics map[string]client.TopicInfo
}

func newLeaders(admin *client.Admin) *leaders {
	return &leaders{admin: admin, topics: map[string]client.TopicInfo{}}
}

// ask repeats a request until check, which is given each reply, finds no error that may pass.
func (l *leaders) ask(ctx context.Context, tp client.TopicPartition, req kmsg.Request, check func(kmsg.Response) error) error {
	return persist(ctx, func(ctx context.Context, repeat bool) (again bool, _ error) {
		leader, err := l.find(ctx, tp, repeat)
		if err != nil {
			return ctx.Err() != nil, err
		}
		if leader < 0 {
			return true, kerr.LeaderNotAvailable
		}
		resp, err := l.admin.RequestBroker(ctx, leader, transport.Request{Request: req, Min: 4, Max: lastVersionByName})
		if err != nil {
			return true, err
		}
		err = check(resp)
		return transport.Retriable(err) && !errors.Is(err, kerr.CorruptMessage), err
	})
}

func (l *leaders) find(ctx context.Context, tp client.TopicPartition, afresh bool) (int32, error) {
	l.mu.Lock()
	info, known := l.topics[tp.Topic]
	l.mu.Unlock()
	if !known || afresh {
		var err error
		if info, err = l.admin.DescribeTopic(ctx, tp.Topic); err != nil {
			return 0, err
		}
		l.mu.Lock()
		l.topics[tp.Topic] = info
		l.mu.Unlock()
	}
	if int(tp.Partition) >= len(info.Partitions) {
		return 0, kerr.UnknownTopicOrPartition
	}
	return info.Partitions[tp.Partition].Leader, nil
}

var errLeftOut = fmt.Errorf("%w: the broker's reply left the partition out", client.ErrProtocol)
