package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/peer"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/wire"
)

// membersTimeout bounds the question to the group coordinator, which holds up the saves of the same call.
const membersTimeout = time.Second

// maxChangeTries lets an alter or a delete outlast the saves that follow the last member's leaving.
const maxChangeTries = 5

var errStateInUse = wire.Errorf(kerr.CoordinatorNotAvailable,
	"the share group has no members, but its progress is still changing; stop its consumers, and try again")

var errNoMembers = wire.Errorf(kerr.GroupIDNotFound,
	"the share group has no members, so it does not begin on a new topic; a consumer must join the group before it fetches")

// CreateTopic creates a topic that the broker itself needs, unless it exists. It returns once the node's image has it.
type CreateTopic func(context.Context, controller.NewTopic) error

// Shares is the share coordinator. Package share describes its requests and their replies. A broker
// passes them to the one that has the group. A request that fails there is COORDINATOR_NOT_AVAILABLE, and may or
// may not have taken effect.
type Shares struct {
	runtime     *runtime
	groups      *Groups
	createTopic CreateTopic
	timeout     time.Duration

	sync     *peer.Method[*share.Sync, share.Synced]
	describe *peer.Method[*share.Describe, []share.Progress]
	watch    *peer.Method[*share.Watch, share.Mark]
	alter    *peer.Method[*share.Alter, []error]
	delete   *peer.Method[*share.Delete, [][16]byte]
	members  *peer.Method[string, struct{}]
}

// NewShares returns a coordinator that has no groups until Apply gives it partitions.
// Its topic is created when there is first something to store.
func NewShares(opts Options, groups *Groups, createTopic CreateTopic) *Shares {
	settings := opts.forTopic(metadata.ShareStateTopic)
	settings.commitTimeout = opts.Config.ShareGroups.WriteTimeout
	settings.newMachine = func() machine.Machine { return share.NewShard() }
	settings.onlyReads = func(input any) bool {
		switch input.(type) {
		case *share.Describe, *share.TakeCensus:
			return true
		}
		return false
	}
	r := newRuntime(settings)
	s := &Shares{
		runtime: r, groups: groups, createTopic: createTopic, timeout: settings.commitTimeout,
		describe: peer.NewMethod(opts.Brokers, "DescribeShareState", func(ctx context.Context, in *share.Describe) ([]share.Progress, error) {
			return ask[[]share.Progress](ctx, r, in.Group, in)
		}),
		watch: peer.NewMethod(opts.Brokers, "WatchShareState", func(ctx context.Context, in *share.Watch) (share.Mark, error) {
			return ask[share.Mark](ctx, r, in.Group, in)
		}),
		alter: peer.NewMethod(opts.Brokers, "AlterShareState", func(ctx context.Context, in *share.Alter) ([]error, error) {
			return ask[[]error](ctx, r, in.Group, in)
		}),
		delete: peer.NewMethod(opts.Brokers, "DeleteShareState", func(ctx context.Context, in *share.Delete) ([][16]byte, error) {
			return ask[[][16]byte](ctx, r, in.Group, in)
		}),
	}
	s.sync = peer.NewMethod(opts.Brokers, "SyncShareState", s.serveSync)
	s.members = peer.NewMethod(opts.Brokers, "CheckShareMembers", s.serveCheckMembers)
	return s
}

// Apply follows a change of metadata. Call it after the replicas have seen the image, and before handlers do.
func (s *Shares) Apply(image *metadata.Image, delta metadata.Delta) { s.runtime.apply(image, delta) }

// Close fails the requests that are still waiting, and stops the coordinator.
func (s *Shares) Close() { s.runtime.close() }

// Sync loads and saves states for their partitions' leader.
func (s *Shares) Sync(ctx context.Context, in *share.Sync) (share.Synced, error) {
	if err := s.ensureTopic(ctx); err != nil {
		return share.Synced{}, err
	}
	return callShareOwner(ctx, s, s.sync, in.Group, in)
}

// serveSync lets a group begin on a topic only while it has members. A share session needs no group, so one that
// outlives a delete would otherwise bring back a state, which nothing would list or remove.
func (s *Shares) serveSync(ctx context.Context, in *share.Sync) (share.Synced, error) {
	out, err := ask[share.Synced](ctx, s.runtime, in.Group, in)
	again, places := &share.Sync{Group: in.Group, Begin: true}, []*share.Loaded(nil)
	for i := range out.Loads {
		if errors.Is(out.Loads[i].Err, share.ErrNewTopic) {
			again.Loads, places = append(again.Loads, in.Loads[i]), append(places, &out.Loads[i])
		}
	}
	if len(places) == 0 {
		return out, err
	}
	var begun share.Synced
	if err = s.checkMembers(ctx, in.Group); err == nil {
		begun, err = ask[share.Synced](ctx, s.runtime, in.Group, again)
	}
	for i, place := range places {
		if place.Err = err; err == nil {
			*place = begun.Loads[i]
		}
	}
	return out, nil
}

// checkMembers returns GROUP_ID_NOT_FOUND unless the id is that of a share group with members.
func (s *Shares) checkMembers(ctx context.Context, group string) error {
	ctx, cancel := context.WithTimeout(ctx, membersTimeout)
	defer cancel()
	owner, err := s.groups.runtime.owner(group)
	if err == nil {
		_, err = s.members.Call(ctx, owner, group)
	}
	return err
}

func (s *Shares) serveCheckMembers(ctx context.Context, group string) (none struct{}, err error) {
	switch err := s.groups.CheckShareGroup(ctx, group, false); {
	case errors.Is(err, kerr.NonEmptyGroup):
		return none, nil
	case err == nil, errors.Is(err, kerr.GroupIDNotFound):
		return none, errNoMembers
	default:
		return none, err
	}
}

// Describe returns how far a group has come in each partition of which it has a state.
func (s *Shares) Describe(ctx context.Context, group string) ([]share.Progress, error) {
	if !s.hasTopic() {
		return nil, nil
	}
	return callShareOwner(ctx, s, s.describe, group, &share.Describe{Group: group})
}

// Alter sets start offsets of an empty group that this node coordinates, and returns the outcome of each.
func (s *Shares) Alter(ctx context.Context, in *share.Alter) ([]error, error) {
	if err := s.ensureTopic(ctx); err != nil {
		return nil, err
	}
	return changeIfEmpty(ctx, s, &group.CheckShareGroup{Group: in.Group, Create: true, Commit: true}, s.alter,
		func(mark share.Mark) *share.Alter {
			return &share.Alter{Group: in.Group, Starts: in.Starts, Mark: mark}
		})
}

// Delete removes states of an empty group that this node coordinates, and returns the topics that had any.
func (s *Shares) Delete(ctx context.Context, in *share.Delete) ([][16]byte, error) {
	if !s.hasTopic() {
		return nil, nil
	}
	return changeIfEmpty(ctx, s, &group.CheckShareGroup{Group: in.Group, Commit: true}, s.delete,
		func(mark share.Mark) *share.Delete {
			return &share.Delete{Group: in.Group, Topics: in.Topics, All: in.All, Mark: mark}
		})
}

// changeIfEmpty takes a mark, checks that the group is empty, and then asks for a change under that mark.
// In this order, a member either fails the check or ends the mark with its first use of the state.
func changeIfEmpty[Request, Reply any](
	ctx context.Context, s *Shares, check *group.CheckShareGroup, method *peer.Method[Request, Reply], change func(share.Mark) Request,
) (none Reply, _ error) {
	for range maxChangeTries {
		watch := &share.Watch{Group: check.Group}
		_, _ = rand.Read(watch.Fresh[:]) // It never fails.
		mark, err := callShareOwner(ctx, s, s.watch, check.Group, watch)
		if err != nil {
			return none, err
		}
		if _, err := ask[any](ctx, s.groups.runtime, check.Group, check); err != nil {
			return none, err
		}
		if reply, err := callShareOwner(ctx, s, method, check.Group, change(mark)); !errors.Is(err, kerr.FencedStateEpoch) {
			return reply, err
		}
	}
	return none, errStateInUse
}

// DeleteGroup removes all the states of a group.
func (s *Shares) DeleteGroup(ctx context.Context, id string) error {
	_, err := s.Delete(ctx, &share.Delete{Group: id, All: true})
	return err
}

func (s *Shares) hasTopic() bool {
	image := s.runtime.image.Load()
	return image != nil && image.Topic(metadata.ShareStateTopic) != nil
}

func (s *Shares) ensureTopic(ctx context.Context) error {
	if s.hasTopic() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := s.createTopic(ctx, controller.NewTopic{
		Name: metadata.ShareStateTopic, Partitions: controller.Default, ReplicationFactor: controller.Default,
	})
	if err != nil {
		return wire.Errorf(kerr.CoordinatorNotAvailable, "create %s: %v", metadata.ShareStateTopic, err)
	}
	return nil
}

// callShareOwner calls the broker that has a group. Clients do not know of that broker, so they are only told to retry.
func callShareOwner[Request, Reply any](
	ctx context.Context, s *Shares, method *peer.Method[Request, Reply], group string, in Request,
) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	owner, err := s.runtime.owner(group)
	if err == nil {
		reply, err = method.Call(ctx, owner, in)
	}
	switch {
	case err == nil, errors.Is(err, kerr.FencedStateEpoch): // That is for changeIfEmpty.
		return reply, err
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = errors.New("it did not answer within share.coordinator.write.timeout.ms")
	}
	return reply, wire.Errorf(kerr.CoordinatorNotAvailable, "the group's share coordinator is not available: %v", err)
}
