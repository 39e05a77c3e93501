package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/pacedlog"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/peer"
	"github.com/klamm-io/klamm/internal/server/replica"
)

// Options is what a coordinator needs from its node.
type Options struct {
	NodeID   int32
	Config   *config.Config
	Replicas *replica.Manager
	Brokers  *peer.Brokers
	Budget   *machine.Budget // One for all the node's coordinators.
	Coder    *record.Coder
	Logger   *slog.Logger
	// InContact reports whether the node is sure that it still leads what its image says. Nil stands for always.
	InContact func() bool
}

// Groups is the group coordinator. Package group describes its requests and their replies. A request
// must not be changed once it has been made, and a context that ends gives up only the wait for it.
type Groups struct{ runtime *runtime }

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
		Consumer:               opts.Config.ConsumerGroups,
		MaxShareSize:           opts.Config.ShareGroups.MaxSize,
		// Time for a slow commit and two slow calls. A deletion that takes longer may fail, but spares those who join.
		DeletionTimeout: opts.Config.OffsetsCommitTimeout + 2*opts.Config.ShareGroups.WriteTimeout,
		Settings:        opts.Config.Group,
	}
	running := opts.forTopic(metadata.OffsetsTopic)
	running.newMachine, running.onlyReads = func() machine.Machine { return group.NewShard(settings) }, onlyReads
	running.onEffect = rebalanceLog{ordinary: pacedlog.New(opts.Logger), troubled: pacedlog.New(opts.Logger)}.write
	return &Groups{runtime: newRuntime(running)}
}

func onlyReads(input any) bool {
	switch in := input.(type) {
	case *group.Heartbeat, *group.FetchOffsets, *group.Describe, *group.DescribeModern, *group.Explain, *group.List, *group.TakeCensus:
		return true
	case *group.CheckShareGroup:
		return !in.Create && !in.Commit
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
	g.runtime.explain("JoinGroup", "group", in.Group, err)
	return joined, err
}

// Sync waits for the leader's assignment.
func (g *Groups) Sync(ctx context.Context, in *group.Sync) (*group.Synced, error) {
	synced, err := ask[*group.Synced](ctx, g.runtime, in.Group, in)
	g.runtime.explain("SyncGroup", "group", in.Group, err)
	return synced, err
}

// Heartbeat keeps a member's session alive.
func (g *Groups) Heartbeat(ctx context.Context, in *group.Heartbeat) error {
	_, err := ask[any](ctx, g.runtime, in.Group, in)
	return err
}

// MemberHeartbeat serves a member of a consumer or share group.
func (g *Groups) MemberHeartbeat(ctx context.Context, in *group.MemberHeartbeat) (group.Beat, error) {
	beat, err := ask[group.Beat](ctx, g.runtime, in.Group, in)
	if errors.Is(err, kerr.CoordinatorNotAvailable) || errors.Is(err, kerr.PolicyViolation) { // The operator must act.
		g.runtime.explain("heartbeat", "group", in.Group, err)
	}
	return beat, err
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
		g.runtime.explain("OffsetCommit", "group", in.Group, err)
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

// Describe returns a classic group's state and members.
func (g *Groups) Describe(ctx context.Context, id string) (group.Description, error) {
	return ask[group.Description](ctx, g.runtime, id, &group.Describe{Group: id})
}

// DescribeModern returns a consumer or share group's state and members.
func (g *Groups) DescribeModern(ctx context.Context, in *group.DescribeModern) (group.ModernDescription, error) {
	return ask[group.ModernDescription](ctx, g.runtime, in.Group, in)
}

// CheckShareGroup returns GROUP_ID_NOT_FOUND unless the id is that of a share group, or is unused and create is set.
// It returns NON_EMPTY_GROUP for one that has members.
func (g *Groups) CheckShareGroup(ctx context.Context, id string, create bool) error {
	_, err := ask[any](ctx, g.runtime, id, &group.CheckShareGroup{Group: id, Create: create})
	return err
}

// Delete removes an empty group. For a share group, it first calls deleteShareState.
func (g *Groups) Delete(ctx context.Context, id string, deleteShareState func(context.Context, string) error) error {
	var nonce [16]byte
	_, _ = rand.Read(nonce[:]) // It never fails.
	_, err := ask[any](ctx, g.runtime, id, &group.Delete{Group: id, Nonce: nonce})
	if !errors.Is(err, group.ErrShareState) {
		return err
	}
	if err := deleteShareState(ctx, id); err != nil {
		return err
	}
	_, err = ask[any](ctx, g.runtime, id, &group.Delete{Group: id, Nonce: nonce, ShareStateGone: true})
	return err
}

// List returns this node's groups. With an error, they are those of the shards that could answer.
func (g *Groups) List(ctx context.Context) ([]group.Summary, error) {
	return askAll[group.Summary](ctx, g.runtime, &group.List{})
}
