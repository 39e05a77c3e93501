// Package controller decides changes to the cluster and commits them through Raft.
//
// A decision is a pure function from an image and a request to records and a result. One goroutine makes
// every decision, each against the image that the one before it left, so requests cannot conflict.
// Invariants:
//   - A request's records are one log entry, so a crash keeps all of them or none.
//   - Nothing is published or answered until the log that it rests on is committed and synced. That holds
//     for refusals too. All requests that wait together share one sync.
//   - An answer follows the publication of the image that holds its change.
//   - Replayed metadata is history: the first image published holds this node's new registration.
package controller

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// maxWaiting bounds the queue of requests, and with it the number that share a sync.
	maxWaiting = 128
	// maxEntryBytes bounds the records of one request.
	maxEntryBytes = 16 << 20
)

var (
	errStopped  = wire.Errorf(kerr.NotController, "the controller has stopped; the change may or may not have been made")
	errTimedOut = wire.Errorf(kerr.RequestTimedOut, "the change was not committed in time, but may still take effect")
	errDiskFull = wire.Errorf(kerr.KafkaStorageError, "the disk that holds the metadata is full; free some space")
	errTooLarge = wire.Errorf(kerr.PolicyViolation,
		"one request may change at most %d bytes of metadata; split it into several", maxEntryBytes)
)

// Options are what a controller needs. All must be set.
type Options struct {
	FS     vfs.FS
	Dir    *datadir.Dir
	Config *config.Config
	Logger *slog.Logger
	// OnFatal is called at most once, when a sync fails, or a write fails other than for space.
	// The controller has then stopped for good, and so must the node.
	OnFatal func(error)
	// Publish is given each new image, in order. Like OnFatal it runs on the controller's goroutine,
	// so it must not call the controller.
	Publish func(*metadata.Image, metadata.Delta)
}

// Controller is this node's member of the metadata quorum. Its methods are safe for concurrent use
// once [Controller.Register] has returned.
type Controller struct {
	opts          Options
	replayedIndex uint64

	inbox   chan *proposal
	closing chan struct{}
	stopped chan struct{} // Closed when no more proposals will be answered.
	running sync.WaitGroup

	// The fields below belong to the goroutine in run.
	quorum    *quorum
	waiting   []*proposal
	published bool
}

// proposal is a request on its way through the controller.
type proposal struct {
	decide    func(*metadata.Image) []metadata.Record
	abandoned <-chan struct{}
	done      chan error // Has room for the one answer.
	index     uint64     // The answer is safe once the log is committed this far.
}

// Open replays the metadata log. It adds nothing to the log and publishes nothing.
func Open(opts Options) (*Controller, error) {
	q, err := openQuorum(opts)
	if err != nil {
		return nil, err
	}
	return &Controller{
		opts:          opts,
		replayedIndex: q.head.Index,
		inbox:         make(chan *proposal, maxWaiting),
		closing:       make(chan struct{}),
		stopped:       make(chan struct{}),
		quorum:        q,
	}, nil
}

// ReplayedIndex returns the index of the last entry that [Open] found. Data of a topic created at a later
// index means that metadata has been lost, and the node must stop before it calls [Controller.Register].
func (c *Controller) ReplayedIndex() uint64 { return c.replayedIndex }

// Register starts the controller, commits this node's registration, which gives each partition that the node
// leads a new leader epoch, and publishes the first image whole. It fills in the broker's Epoch and Directory.
// Call it once.
func (c *Controller) Register(ctx context.Context, broker metadata.Broker) error {
	broker.Epoch, broker.Directory = 0, c.opts.Dir.UUID
	if err := c.quorum.campaign(); err != nil {
		return fmt.Errorf("start the metadata quorum: %w", err)
	}
	c.running.Go(c.run)
	_, err := commit(ctx, c, func(image *metadata.Image) (struct{}, []metadata.Record) {
		return struct{}{}, register(image, broker)
	})
	if err != nil {
		return fmt.Errorf("register this node: %w", err)
	}
	return nil
}

// Close stops the controller and fails the requests that wait for it. Call it once.
func (c *Controller) Close() error {
	close(c.closing)
	c.running.Wait()
	return c.quorum.log.Close()
}

// commit has the controller's goroutine call decide, and returns its result once that is safe to act on.
func commit[R any](ctx context.Context, c *Controller, decide func(*metadata.Image) (R, []metadata.Record)) (R, error) {
	var result, none R
	p := &proposal{abandoned: ctx.Done(), done: make(chan error, 1)}
	p.decide = func(image *metadata.Image) (records []metadata.Record) {
		result, records = decide(image)
		return records
	}
	select {
	case c.inbox <- p:
	case <-c.stopped:
	case <-ctx.Done():
	}
	if err := c.await(ctx, p); err != nil {
		return none, err // decide may still be writing to result.
	}
	return result, nil
}

func (c *Controller) await(ctx context.Context, p *proposal) error {
	select {
	case err := <-p.done:
		return err
	case <-ctx.Done():
		return errTimedOut
	case <-c.stopped:
		if len(p.done) > 0 {
			return <-p.done
		}
		return errStopped
	}
}

func (c *Controller) run() {
	defer close(c.stopped)
	for {
		select {
		case <-c.closing:
			return
		case p := <-c.inbox:
			if err := c.round(p); err != nil {
				c.opts.OnFatal(err)
				return
			}
		}
	}
}

// round decides first and all that wait behind it, syncs the log, and only then lets the world see the outcome.
// An error is fatal.
func (c *Controller) round(first *proposal) error {
	err := c.propose(first)
	for n := len(c.inbox); n > 0 && err == nil; n-- {
		err = c.propose(<-c.inbox)
	}
	if err != nil {
		return fmt.Errorf("append to the metadata log: %w", err)
	}
	changes, err := c.quorum.sync()
	if vfs.IsFull(err) {
		c.opts.Logger.Error("refused a change to the metadata, because the disk is full", "error", err)
		c.answer(math.MaxUint64, errDiskFull)
		return c.quorum.rollBack()
	}
	if err != nil {
		return err
	}
	for _, change := range changes {
		if !c.published {
			c.published, change.delta = true, metadata.Whole(change.image)
		}
		c.opts.Publish(change.image, change.delta)
	}
	c.answer(c.quorum.committed, nil)
	return c.quorum.snapshotIfDue()
}

// propose decides p and appends its records.
func (c *Controller) propose(p *proposal) error {
	select {
	case <-p.abandoned:
		return nil
	default:
	}
	entry := metadata.Encode(p.decide(c.quorum.head)...)
	// The registration is exempt: it grows with the cluster, and no caller could split it.
	if len(entry) > maxEntryBytes && c.published {
		p.done <- errTooLarge
		return nil
	}
	if len(entry) > 0 {
		if err := c.quorum.append(entry); err != nil {
			return err
		}
	}
	p.index = c.quorum.head.Index
	c.waiting = append(c.waiting, p)
	return nil
}

// answer ends the wait of the proposals that rest on no entry past index.
func (c *Controller) answer(index uint64, err error) {
	for len(c.waiting) > 0 && c.waiting[0].index <= index {
		c.waiting[0].done <- err
		c.waiting[0], c.waiting = nil, c.waiting[1:]
	}
}
