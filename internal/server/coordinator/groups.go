package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/peer"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/wire"
)

// Options is what a coordinator needs from its node.
type Options struct {
	NodeID   int32
	Config   *config.Config
	Replicas *replica.Manager
	Brokers  *peer.Brokers
	Coder    *record.Coder
	Logger   *slog.Logger
	// InContact reports whether the node is sure that it still leads what its image says. Nil stands for always.
	InContact func() bool
}

// Groups is the group coordinator. Package group describes its requests and their replies. A request
// must not be changed once it has been made, and a context that ends gives up only the wait for it.
type Groups struct {
	runtime  *runtime
	warnings rate.Sometimes
}

// NewGroups returns a coordinator that has no groups until Apply gives it partitions.
func NewGroups(opts Options) *Groups {
	settings := group.Config{
		InitialRebalanceDelay:  opts.Config.GroupInitialRebalanceDelay,
		MinSessionTimeout:      opts.Config.GroupMinSessionTimeout,
		MaxSessionTimeout:      opts.Config.GroupMaxSessionTimeout,
		MaxSize:                opts.Config.GroupMaxSize,
		OffsetsRetention:       opts.Config.OffsetsRetention,
		RetentionCheckInterval: opts.Config.OffsetsRetentionCheckInterval,
		MaxOffsetMetadataBytes: opts.Config.OffsetMetadataMaxBytes,
	}
	if opts.InContact == nil {
		opts.InContact = func() bool { return true }
	}
	return &Groups{
		warnings: rate.Sometimes{First: 10, Interval: 10 * time.Second},
		runtime: newRuntime(runtimeOptions{
			topic:         metadata.OffsetsTopic,
			nodeID:        opts.NodeID,
			commitTimeout: opts.Config.OffsetsCommitTimeout,
			newMachine:    func() machine.Machine { return group.NewShard(settings) },
			onlyReads:     onlyReads,
			inContact:     opts.InContact,
			openLog:       func(topic string, n int32) (partitionLog, error) { return opts.Replicas.Partition(topic, n) },
			coder:         opts.Coder,
			logger:        opts.Logger,
		}),
	}
}

func onlyReads(input any) bool {
	switch input.(type) {
	case *group.Heartbeat, *group.FetchOffsets, *group.Describe, *group.List:
		return true
	}
	return false
}

// Apply follows a change of metadata. Call it after the replicas have seen the image, and before handlers do.
func (g *Groups) Apply(image *metadata.Image, delta metadata.Delta) { g.runtime.apply(image, delta) }

// Close fails the requests that are still waiting, and stops the coordinator.
func (g *Groups) Close() { g.runtime.close() }

// Join waits for the next generation. It fills in the request's Nonce.
func (g *Groups) Join(ctx context.Context, in *group.Join) (*group.Joined, error) {
	_, _ = rand.Read(in.Nonce[:]) // It never fails.
	joined, err := ask[*group.Joined](ctx, g.runtime, in.Group, in)
	g.explain("JoinGroup", in.Group, err)
	return joined, err
}

// Sync waits for the leader's assignment.
func (g *Groups) Sync(ctx context.Context, in *group.Sync) (*group.Synced, error) {
	synced, err := ask[*group.Synced](ctx, g.runtime, in.Group, in)
	g.explain("SyncGroup", in.Group, err)
	return synced, err
}

// Heartbeat keeps a member's session alive.
func (g *Groups) Heartbeat(ctx context.Context, in *group.Heartbeat) error {
	_, err := ask[any](ctx, g.runtime, in.Group, in)
	return err
}

// Leave removes members.
func (g *Groups) Leave(ctx context.Context, in *group.Leave) (group.Errors, error) {
	return ask[group.Errors](ctx, g.runtime, in.Group, in)
}

// CommitOffsets returns at once, and a group's commits take effect in the order of these calls.
// It calls done once, on any goroutine and perhaps before it returns. That must not block.
func (g *Groups) CommitOffsets(in *group.CommitOffsets, done func(group.Errors, error)) {
	g.runtime.submit(in.Group, in, func(value any, err error) {
		errs, _ := value.(group.Errors)
		g.explain("OffsetCommit", in.Group, err)
		done(errs, err)
	})
}

// FetchOffsets reads committed offsets.
func (g *Groups) FetchOffsets(ctx context.Context, in *group.FetchOffsets) ([]group.Fetched, error) {
	return ask[[]group.Fetched](ctx, g.runtime, in.Group, in)
}

// DeleteOffsets removes committed offsets.
func (g *Groups) DeleteOffsets(ctx context.Context, in *group.DeleteOffsets) (group.Errors, error) {
	return ask[group.Errors](ctx, g.runtime, in.Group, in)
}

// Describe returns a group's state and members.
func (g *Groups) Describe(ctx context.Context, id string) (group.Description, error) {
	return ask[group.Description](ctx, g.runtime, id, &group.Describe{Group: id})
}

// Delete removes an empty group.
func (g *Groups) Delete(ctx context.Context, id string) error {
	_, err := ask[any](ctx, g.runtime, id, &group.Delete{Group: id})
	return err
}

// List returns this node's groups. With an error, they are those of the shards that could answer.
func (g *Groups) List(ctx context.Context) (all []group.Summary, failure error) {
	var futures []future[[]group.Summary]
	for s := range g.runtime.ownShards() {
		f := newFuture[[]group.Summary]()
		s.call(&group.List{}, f.answer)
		futures = append(futures, f)
	}
	for _, f := range futures {
		summaries, err := f.wait(ctx)
		all, failure = append(all, summaries...), cmp.Or(failure, err)
	}
	switch {
	case errors.Is(failure, errDamaged):
		return all, kerr.KafkaStorageError // Damage lasts, so a tool should report it and not try until it times out.
	case errors.Is(failure, kerr.NotCoordinator):
		return all, kerr.CoordinatorNotAvailable // A listing has no coordinator to look for, so clients retry only this.
	}
	return all, failure
}

// explain logs the cause and remedy of a refusal, since these replies carry only its code.
func (g *Groups) explain(api, id string, err error) {
	if _, explained := errors.AsType[*wire.Error](err); explained && !errors.Is(err, kerr.GroupIDNotFound) {
		g.warnings.Do(func() {
			const maxLoggedBytes = 255
			g.runtime.logger.Warn("refused a request", "api", api, "group", id[:min(len(id), maxLoggedBytes)], "error", err)
		})
	}
}
