package conformance

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOffsetsTakeEffectWithTheirTransaction(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		c, group := p.client, p.newGroup()
		m := c.newMember(group, topic).found()
		c.ok("OffsetCommit", c.commitWith(7, m.commitRequest(topic)))
		for _, outcome := range []struct {
			commit bool
			offset int64
		}{{abortIt, 1}, {commitIt, 8}} {
			req := p.offsetsRequest(group, topic, 8)
			req.MemberID, req.Generation = m.id(), m.generation
			c.ok("TxnOffsetCommit", p.sendOffsets(req))
			_, code := c.stableOffset(group, topic)
			c.wantCode("a stable offset", code, kerr.UnstableOffsetCommit)
			want(c, "any offset", c.committed(group, topic), 1)

			p.end(outcome.commit)
			offset, code := c.stableOffset(group, topic)
			c.ok("OffsetFetch", code)
			want(c, "offset", offset, outcome.offset)
		}
	})
}

func TestLaterChangesWinOverPendingOffsets(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		for what, test := range map[string]struct {
			change func(group string) (code int16)
			wanted int64
		}{
			"nothing":      {func(string) int16 { return 0 }, 5},
			"OffsetCommit": {func(group string) int16 { return p.commitWith(6, commitRequest(group, 9, topic)) }, 9},
			"OffsetDelete": {func(group string) int16 { return call(p.client, 0, offsetDeleteRequest(group, topic)).ErrorCode }, -1},
			"DeleteGroups": {p.deleteGroup, -1},
		} {
			group := p.newGroup()
			p.ok("TxnOffsetCommit", p.sendOffsets(p.offsetsRequest(group, topic, 5)))
			p.wantCode(what, test.change(group), none)
			p.end(commitIt)
			want(p.client, "the offset after "+what, p.committed(group, topic), test.wanted)
		}
	})
}

func TestTxnOffsetCommitChecksTheMemberAndThePartition(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		type request = kmsg.TxnOffsetCommitRequest
		group := p.newGroup()
		m := p.newStaticMember(group, "instance").found()
		for what, test := range map[string]struct {
			change func(*request)
			wanted *kerr.Error
		}{
			"no member":            {func(r *request) { r.MemberID, r.Generation = "", -1 }, none},
			"the instance":         {func(r *request) { r.InstanceID = m.join.InstanceID }, none},
			"a wrong generation":   {func(r *request) { r.Generation++ }, kerr.IllegalGeneration},
			"no generation":        {func(r *request) { r.Generation = -1 }, kerr.IllegalGeneration},
			"an unknown member":    {func(r *request) { r.MemberID = "other" }, kerr.UnknownMemberID},
			"another's instance":   {func(r *request) { r.MemberID, r.InstanceID = "other", m.join.InstanceID }, kerr.FencedInstanceID},
			"an unknown group":     {func(r *request) { r.Group = p.newGroup() }, kerr.IllegalGeneration},
			"an empty group id":    {func(r *request) { r.Group = "" }, kerr.InvalidGroupID},
			"an unknown topic":     {func(r *request) { r.Topics[0].Topic = newName() }, kerr.UnknownTopicOrPartition},
			"an unknown partition": {func(r *request) { r.Topics[0].Partitions[0].Partition = 1 }, kerr.UnknownTopicOrPartition},
			"long metadata":        {func(r *request) { r.Topics[0].Partitions[0].Metadata = new(strings.Repeat("m", 4097)) }, kerr.OffsetMetadataTooLarge},
		} {
			req := p.offsetsRequest(group, topic, 1)
			req.MemberID, req.Generation = m.id(), m.generation
			test.change(req)
			p.wantCode(what, p.sendOffsets(req), test.wanted)
		}
	})
}

func TestTxnOffsetCommitV6NamesTopicsById(t *testing.T) {
	c := parallel(t)
	topic, group, p := c.newTopic(), c.newGroup(), c.newProducer(version2)
	req := p.offsetsRequest(group, topic, 7)
	req.MemberID, req.Generation = "member", 1
	c.wantCode("an unknown group", p.offerOffsets(6, req), kerr.GroupIDNotFound)
	req.MemberID, req.Generation = "", -1
	c.ok("TxnOffsetCommit", p.offerOffsets(6, req))
	req.Topics[0].TopicID = unknownID
	c.wantCode("an unknown id", p.offerOffsets(6, req), kerr.UnknownTopicID)
	p.end(commitIt)
	want(c, "commits", c.commits(5, offsetFetchRequest(group, topic)), map[string]commit{topic: {7, 0, "m"}})
}
