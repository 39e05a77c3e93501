// Package quorum keeps the metadata log of a cluster with Raft: it forms the cluster, admits its members, chooses
// their voters, and finds out which of them are dead. It decides nothing about topics or brokers. Invariants:
//   - The records of one decision are one entry, so a crash keeps all of them or none. Each decision sees the image
//     that the one before it left.
//   - Nothing is sent, published or answered until all that it rests on is synced. All that wait together share a sync.
//   - Heartbeats and leases go on during a sync, so a slow disk costs time and nothing else, until it seems to hang.
//   - A decision is answered once it is committed and published. One with no records is first confirmed as current.
//   - Raft's configuration is worked out from the member records, so the two always agree.
//   - A Raft id belongs to a data folder. A folder that may have forgotten a promise gets a new id.
//   - A node falls out of contact before any leader could count it as down for its silence.
//   - A lone node has no timer, and makes no connection.
package quorum

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Time is counted in ticks of the loop, so a node that was paused does not take its own absence for that of others.
const (
	sessionTicks  = 30 // broker.session.timeout.ms. A heartbeat goes out at every tick.
	electionTicks = 10 // A voter that hears no leader campaigns after one to two times this.
)

const (
	// maxVersion is the highest [metadata.Image.Version] that this release can read.
	maxVersion = 1
	// The loop's two queues.
	maxEvents, maxProposals = 256, 128
)

// Options are what a quorum needs. All must be set.
type Options struct {
	FS     vfs.FS
	Dir    *datadir.Dir
	Config *config.Config
	// Links must answer other nodes before [Quorum.Start] is called.
	Links *link.Links
	// Address is the HOST:PORT at which other members reach this one.
	Address string
	Logger  *slog.Logger
	// OnFatal is called at most once, and only after a successful start: when the disk fails other than for space, or
	// the cluster turns this node away. The quorum has then stopped for good, and so must the node.
	OnFatal func(error)
	// Publish is given the committed images in order, on a goroutine of its own, which must not wait for the quorum.
	// The first comes whole, and a later one may stand for several entries.
	Publish func(*metadata.Image, metadata.Delta)
	// Stalled returns for how long the node's other work has been waiting for its disk. It must be quick.
	Stalled func() time.Duration
}

// Quorum is this node's part in the metadata quorum. Its methods are safe for concurrent use.
type Quorum struct {
	opts          Options
	tick          time.Duration
	incarnation   [16]byte
	replayedIndex uint64
	// ledger is nil while the folder has no log. It and opts.Dir belong to the goroutine in run, once there is one.
	ledger *ledger

	events    chan event
	proposals chan *proposal
	nudge     chan struct{} // Cuts short the scout's rest.
	publisher *publisher
	soleVoter atomic.Bool
	view      view

	running    context.Context // Ends at Close, or with the cause of a failure.
	stop       context.CancelCauseFunc
	goroutines sync.WaitGroup
}

// Open replays the metadata log. It publishes nothing, and does not use the network.
func Open(opts Options) (*Quorum, error) {
	q := &Quorum{
		opts:      opts,
		tick:      max(opts.Config.SessionTimeout/sessionTicks, time.Millisecond),
		events:    make(chan event, maxEvents),
		proposals: make(chan *proposal, maxProposals),
		nudge:     make(chan struct{}, 1),
		publisher: newPublisher(opts.Publish),
		view:      view{leaderChanged: make(chan struct{}), downChanged: make(chan struct{})},
	}
	_, _ = rand.Read(q.incarnation[:]) // It never fails.
	if err := q.load(); err != nil {
		return nil, err
	}
	q.running, q.stop = context.WithCancelCause(context.Background())
	q.showFolder()
	opts.Links.Handle(link.Join, q.answerQuestion)
	opts.Links.Handle(link.Raft, q.receive)
	return q, nil
}

// ReplayedIndex returns the index of the last entry that [Open] found.
func (q *Quorum) ReplayedIndex() uint64 { return q.replayedIndex }

// Alone reports whether the cluster has never had another member, and the settings name none.
func (q *Quorum) Alone() bool { return len(q.addresses(q.view.folder())) == 0 }

// Identity returns who this node is. It may change until [Quorum.Start] has returned.
func (q *Quorum) Identity() link.Identity { return q.view.folder().identity }

// Start founds, forms, joins or returns to a cluster. It returns once this node is a member and has published a
// current image. The context bounds only the start. Call it once.
func (q *Quorum) Start(ctx context.Context) error {
	q.goroutines.Go(func() { q.publisher.run(q.running) })
	q.goroutines.Go(func() {
		err := q.run()
		failed := q.running.Err() == nil
		q.stop(err)
		q.soleVoter.Store(false)
		if failed && q.view.isStarted() {
			q.opts.OnFatal(err)
		}
	})
	if q.Await(ctx, 1) == nil {
		return nil
	}
	if q.running.Err() != nil {
		return context.Cause(q.running)
	}
	return fmt.Errorf("gave up waiting for the cluster (%s): %w", cmp.Or(q.view.obstacle(), "it has no leader"), context.Cause(ctx))
}

// run is the node's life as a member. One whose log turns out to be worthless while it starts begins again with none.
func (q *Quorum) run() error {
	for {
		if q.ledger == nil {
			if err := q.enroll(); err != nil {
				return err
			}
		}
		err := q.serve()
		if !errors.Is(err, errWentBack) && !errors.Is(err, errNotMember) {
			return err
		}
		if q.view.isStarted() {
			return fmt.Errorf("%w; start it again to have it rejoin as a new member", err)
		}
		if err := q.renew(err); err != nil {
			return err
		}
		q.showFolder()
	}
}

// serve runs Raft, and the scout beside it, until either fails.
func (q *Quorum) serve() error {
	// A sole voter needs nobody's consent to lead, so it must first hear of any reason not to.
	if isSoleVoter(q.ledger.released, raftID(q.opts.Dir.UUID)) {
		reports, err := q.newScout().survey(q.running)
		if errors.Is(err, errNotMember) ||
			slices.ContainsFunc(reports, func(r report) bool { return r.From.Committed > q.ledger.head().Index }) {
			return errRival
		}
		if err != nil {
			return err
		}
	}
	ctx, stop := context.WithCancelCause(q.running)
	var helpers sync.WaitGroup
	q.view.setServing(true)
	helpers.Go(func() { stop(q.newScout().keepInTouch(ctx)) })
	stop(newCore(ctx, q, &helpers).run())
	q.view.setServing(false)
	helpers.Wait()
	return context.Cause(ctx)
}

// Close stops the quorum and fails the calls that wait for it. Call it once.
func (q *Quorum) Close() error {
	q.stop(errClosed)
	q.goroutines.Wait()
	if q.ledger == nil {
		return nil
	}
	return q.ledger.Close()
}

// Image returns the latest image that has been published.
func (q *Quorum) Image() *metadata.Image { return q.publisher.image.Load() }

// Committed returns the latest image that this node knows to be committed. Unlike [Quorum.Image] it is there from
// [Open] on, and may then be out of date or empty. It is what other nodes are checked against, so that a cluster can start.
func (q *Quorum) Committed() *metadata.Image {
	if image := q.view.folder().committed; image != nil {
		return image
	}
	return metadata.Empty()
}

// Await returns once the log has been published as far as index.
func (q *Quorum) Await(ctx context.Context, index uint64) error {
	for {
		advanced := q.publisher.advanced()
		if q.Image().Index >= index {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return errTimedOut
		case <-q.running.Done():
			return ErrOutcomeUnknown
		}
	}
}

// InContact reports whether the published image was current so lately that this node cannot have been fenced for silence.
func (q *Quorum) InContact() bool { return q.soleVoter.Load() || q.publisher.inContact() }

// ticks returns how long n ticks take.
func (q *Quorum) ticks(n int) time.Duration { return time.Duration(n) * q.tick }
