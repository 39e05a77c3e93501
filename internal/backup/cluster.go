package backup

import (
	"context"
	"errors"
	"fmt"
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
	// Topics, if any are named, are the only ones copied, and the cluster's own configs are then left out.
	Topics []string
	// Progress, if set, hears how many partitions are done. It is called one at a time.
	Progress func(done, total int)
}

// eachPart does the same work for all partitions, several at once, and stops at the first failure.
func eachPart(ctx context.Context, parts []part, progress func(done, total int), work func(context.Context, part) error) error {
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
				return fmt.Errorf("partition %q: %w", p.TopicPartition, err)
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
	began := time.Now()
	for failures := 1; ; failures++ {
		leader, err := l.find(ctx, tp, failures > 1)
		if err != nil {
			return err
		}
		resp, err := l.send(ctx, leader, req)
		again := err != nil
		if err == nil {
			err = check(resp)
			again = transport.Retriable(err) && !errors.Is(err, kerr.CorruptMessage)
		}
		if !again || time.Since(began) > patience {
			return err
		}
		if err := transport.Sleep(ctx, backoff.Delay(failures)); err != nil {
			return err
		}
	}
}

func (l *leaders) send(ctx context.Context, leader int32, req kmsg.Request) (kmsg.Response, error) {
	if leader < 0 {
		return nil, kerr.LeaderNotAvailable
	}
	ctx, cancel := context.WithTimeout(ctx, patience/2) // So that a leader that hangs leaves time for the next.
	defer cancel()
	return l.admin.RequestBroker(ctx, leader, transport.Request{Request: req, Min: 4, Max: lastVersionByName})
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
