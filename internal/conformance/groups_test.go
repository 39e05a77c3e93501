package conformance

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnlyTheLeaderSeesMembersAndEachGetsItsAssignment(t *testing.T) {
	c := parallel(t)
	group := c.newGroup()
	a, b := c.newMember(group, "x").found(), c.newMember(group, "y")
	first := a.generation
	finish := b.startJoin()
	c.await("the rebalance", func() bool { return a.heartbeat() == kerr.RebalanceInProgress.Code })
	led, followed := a.startJoin()(), finish()

	want(c, "leaders", []string{led.LeaderID, followed.LeaderID}, []string{a.id(), a.id()})
	want(c, "generations", []int32{a.generation, b.generation}, []int32{first + 1, first + 1})
	want(c, "members that the follower sees", followed.Members, nil)
	got := map[string][]byte{}
	for _, m := range led.Members {
		got[m.MemberID] = m.ProtocolMetadata
	}
	want(c, "subscriptions", got, map[string][]byte{a.id(): a.join.Protocols[0].Metadata, b.id(): b.join.Protocols[0].Metadata})

	synced := send(b.client, 3, b.syncRequest())
	want(c, "the leader's assignment", a.sync(a, b), a.id())
	want(c, "the follower's assignment", string(synced().MemberAssignment), b.id())
}

func TestStaticMemberReturnsWithoutARebalanceAndFencesItsOldSelf(t *testing.T) {
	c := parallel(t)
	group, topic := c.newGroup(), c.newTopic()
	a, old := c.newStaticMember(group, "a"), c.newStaticMember(group, "b")
	foundPair(a, old)

	b := c.newStaticMember(group, "b")
	b.startJoin()()
	want(c, "the member id is the same", b.id() == old.id(), false)
	want(c, "generation", b.generation, old.generation)
	want(c, "assignment", b.sync(), old.id())
	c.wantCode("the leader's heartbeat", a.heartbeat(), none)
	c.wantCode("the old heartbeat", old.heartbeat(), kerr.FencedInstanceID)
	c.wantCode("the old commit", c.commitWith(7, old.commitRequest(topic)), kerr.FencedInstanceID)
}

func TestStaticMemberThatReturnsBeforeTheSyncRestartsTheRebalance(t *testing.T) {
	c := parallel(t)
	group := c.newGroup()
	a, old := c.newStaticMember(group, "a"), c.newStaticMember(group, "b")
	foundPair(a, old)
	rebalance(a, old)

	b := c.newStaticMember(group, "b")
	finish := b.startJoin()
	c.awaitState(group, "PreparingRebalance")
	c.wantCode("the leader's sync", call(a.client, 3, a.syncRequest(a, old)).ErrorCode, kerr.RebalanceInProgress)
	a.startJoin()()
	finish()
	want(c, "generation", b.generation, old.generation+1)
	a.sync(a, b)
	want(c, "assignment", b.sync(), b.id())
}

func TestStaticMemberCanBeRemovedByItsInstanceID(t *testing.T) {
	c := parallel(t)
	group := c.newGroup()
	m := c.newStaticMember(group, "a").found()
	remove := func(instanceID string) int16 {
		reply := call(c, 3, &kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: &instanceID}}})
		c.ok("LeaveGroup", reply.ErrorCode)
		return only(c, reply.Members).ErrorCode
	}
	c.wantCode("an unknown instance", remove("b"), kerr.UnknownMemberID)
	c.wantCode("the member", remove("a"), none)
	c.wantCode("its heartbeat", m.heartbeat(), kerr.UnknownMemberID)
}

func TestJoinEndsWhenTheAwaitedMemberLeaves(t *testing.T) {
	c := parallel(t)
	group := c.newGroup()
	a, b := c.newMember(group).found(), c.newMember(group)
	finish := b.startJoin()
	c.awaitState(group, "PreparingRebalance")
	a.leave()
	reply := finish()
	want(c, "leader", reply.LeaderID, b.id())
	want(c, "member", only(c, reply.Members).MemberID, b.id())
}

func TestLeaderThatNeverSyncsIsRemovedDespiteItsHeartbeats(t *testing.T) {
	c := parallel(t)
	const timeout = 5 * time.Second
	group := c.newGroup()
	leader, follower := c.newMember(group), c.newMember(group)
	foundPair(leader, follower)
	leader.join.RebalanceTimeoutMillis, follower.join.RebalanceTimeoutMillis = int32(timeout.Milliseconds()), int32(timeout.Milliseconds())
	start := time.Now()
	rebalance(leader, follower)

	synced := send(follower.client, 3, follower.syncRequest())
	c.await("the leader's removal", func() bool { return leader.heartbeat() == kerr.UnknownMemberID.Code })
	c.wantCode("the follower's sync", synced().ErrorCode, kerr.RebalanceInProgress)
	if took := time.Since(start); took < timeout*9/10 {
		t.Errorf("the leader was removed after %v, want %v", took, timeout)
	}
}

func TestSilentMemberIsRemovedAfterItsSession(t *testing.T) {
	c := parallel(t)
	group := c.newGroup()
	m, start := c.newMember(group), time.Now()
	m.join.SessionTimeoutMillis = 1000
	joined := call(c, 3, &m.join) // In one step, since an id that is not taken up expires too.
	c.ok("JoinGroup", joined.ErrorCode)
	m.join.MemberID, m.generation = joined.MemberID, joined.Generation
	c.awaitState(group, "Empty")
	if took := time.Since(start); took < 900*time.Millisecond {
		t.Errorf("the member was removed after %v, want 1s", took)
	}
	c.wantCode("its heartbeat", m.heartbeat(), kerr.UnknownMemberID)
}

func TestJoinThatDoesNotFitTheGroupIsRefused(t *testing.T) {
	c := parallel(t)
	m := c.newMember(c.newGroup()).found()
	refused := func(what string, right *kerr.Error, change func(*kmsg.JoinGroupRequest)) {
		req := m.join
		req.MemberID = ""
		change(&req)
		c.wantCode(what, call(c, 3, &req).ErrorCode, right)
	}
	refused("a short session", kerr.InvalidSessionTimeout, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 499 })
	refused("a long session", kerr.InvalidSessionTimeout, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 })
	refused("an invented member id", kerr.UnknownMemberID, func(r *kmsg.JoinGroupRequest) { r.MemberID = "invented" })
	refused("another protocol type", kerr.InconsistentGroupProtocol, func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
	refused("no protocol", kerr.InconsistentGroupProtocol, func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })
	refused("no protocol in common", kerr.InconsistentGroupProtocol, func(r *kmsg.JoinGroupRequest) {
		r.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "sticky"}}
	})
	c.wantCode("the member's heartbeat", m.heartbeat(), none)

	m.generation++
	c.wantCode("a heartbeat of another generation", m.heartbeat(), kerr.IllegalGeneration)
	c.wantCode("a sync of another generation", call(c, 3, m.syncRequest()).ErrorCode, kerr.IllegalGeneration)
}

func TestOtherProtocolTypesPassThroughUnread(t *testing.T) {
	c := parallel(t)
	group, topic := c.newGroup(), c.newTopic()
	m := c.newMember(group)
	m.join.ProtocolType, m.join.Protocols = "connect", []kmsg.JoinGroupRequestProtocol{{Name: "sessioned", Metadata: []byte("\xff?")}}
	m.found()

	g := c.describeGroup(5, group)
	got := only(c, g.Members)
	want(c, "the group", []string{g.State, g.ProtocolType, g.Protocol}, []string{"Stable", "connect", "sessioned"})
	want(c, "the member", []string{got.MemberID, got.ClientID, got.ClientHost, string(got.ProtocolMetadata), string(got.MemberAssignment)},
		[]string{m.id(), clientID, "/127.0.0.1", "\xff?", m.id()})
	c.wantCode("OffsetDelete", call(c, 0, offsetDeleteRequest(group, topic)).ErrorCode, kerr.NonEmptyGroup)
}

func TestGroupIsListedByStateAndDeletedOnlyWhenEmpty(t *testing.T) {
	c := parallel(t)
	group := c.newGroup()
	m := c.newMember(group).found()
	listed := func(state, kind string) bool {
		return c.isListed(group, kmsg.ListGroupsRequest{StatesFilter: []string{state}, TypesFilter: []string{kind}})
	}
	want(c, "listed as stable, in other letters, as empty, and as another type",
		[]bool{listed("Stable", "classic"), listed("STABLE", "Classic"), listed("Empty", "classic"), listed("Stable", "consumer")},
		[]bool{true, true, false, false})
	c.wantCode("DeleteGroups with a member", c.deleteGroup(group), kerr.NonEmptyGroup)
	m.leave()
	c.await("the group to be listed as empty", func() bool { return listed("Empty", "classic") })
	c.wantCode("DeleteGroups", c.deleteGroup(group), none)
}

func TestStableGroupSurvivesARestart(t *testing.T) {
	c := dial(t)
	group, topic := c.newGroup(), c.newTopic()
	a, b := c.newMember(group, topic), c.newStaticMember(group, "b")
	foundPair(a, b)
	c.ok("OffsetCommit", c.commitWith(7, a.commitRequest(topic)))

	c = restart(t)
	c.awaitCoordinator(group)
	for _, m := range []*member{a, b} {
		m.client = c
		c.wantCode("heartbeat", m.heartbeat(), none)
		want(c, "assignment", m.sync(), m.id())
	}
	want(c, "offset", c.committed(group, topic), 1)
}
