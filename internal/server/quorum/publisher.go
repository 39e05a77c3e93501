package quorum

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// maxUnpublished bounds the images that wait for a slow Publish. Past it, the newest stands for them all.
const maxUnpublished = 1024

// change is a step from one image to a later one.
type change struct {
	image *metadata.Image
	delta metadata.Delta
	bytes int // Of its entry.
	// A quiet change moves only the index. A leap may span any number of entries, and has no delta yet.
	quiet, leap bool
	// contactUntil is how long the node is in contact once it has published the image.
	contactUntil time.Duration
}

// publisher hands committed images to the node, so that the loop need not wait for it.
type publisher struct {
	publish func(*metadata.Image, metadata.Delta)
	wake    chan struct{}
	image   atomic.Pointer[metadata.Image]

	origin       time.Time // Of the clock in which contact is measured.
	contactUntil atomic.Int64

	mu       sync.Mutex
	queue    []change
	progress chan struct{} // Closed when the image changes.
}

func newPublisher(publish func(*metadata.Image, metadata.Delta)) *publisher {
	p := &publisher{publish: publish, wake: make(chan struct{}, 1), origin: time.Now(), progress: make(chan struct{})}
	p.image.Store(metadata.Empty())
	return p
}

func (p *publisher) now() time.Duration { return time.Since(p.origin) }

func (p *publisher) inContact() bool { return p.now() < time.Duration(p.contactUntil.Load()) }

func (p *publisher) push(c change) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == maxUnpublished {
		c.leap, c.quiet, p.queue = true, false, nil
	}
	p.queue = append(p.queue, c)
	notify.Send(p.wake)
}

func (p *publisher) pop() (c change, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return change{}, false
	}
	c, p.queue[0], p.queue = p.queue[0], change{}, p.queue[1:]
	return c, true
}

// advanced returns a channel that is closed when the image next changes.
func (p *publisher) advanced() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.progress
}

func (p *publisher) run(ctx context.Context) {
	for ctx.Err() == nil {
		if c, ok := p.pop(); ok {
			p.apply(c)
			continue
		}
		select {
		case <-p.wake:
		case <-ctx.Done():
		}
	}
	p.contactUntil.Store(0)
}

func (p *publisher) apply(c change) {
	if c.leap {
		c.delta = metadata.Between(p.image.Load(), c.image)
	}
	if !c.quiet {
		p.publish(c.image, c.delta)
	}
	p.contactUntil.Store(max(p.contactUntil.Load(), int64(c.contactUntil)))
	if p.image.Swap(c.image) == c.image {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.progress)
	p.progress = make(chan struct{})
}
