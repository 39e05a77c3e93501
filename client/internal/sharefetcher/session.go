package sharefetcher

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// Versions of ShareFetch and ShareAcknowledge.
	minVersion   = 1 // The one before was a preview.
	renewVersion = 2 // KIP-1222.

	finalEpoch = -1
)

// address is how requests and replies name a partition.
type address struct {
	topicID [16]byte
	number  int32
}

func (p partition) address() address { return address{p.topicID, p.number} }

// exchange makes a request of the session, and lets go of the lock meanwhile. It returns false if the request failed
// as a whole, which loses the session: a broker ends one with its connection, and a refusal leaves its epoch in doubt.
func exchange[R kmsg.Response](src *source, req kmsg.Request, refusal func(R) error) (reply R, ok bool) {
	f := src.fetcher
	f.mu.Unlock()
	answer, err := f.cluster.Network().Do(f.ctx, transport.Target{Node: src.node, Purpose: transport.Fetch}, transport.Request{Request: req, Min: minVersion})
	f.mu.Lock()
	if err == nil {
		reply = answer.(R)
		err = refusal(reply)
	}
	if !src.troubled {
		src.setbacks = 0
	}
	src.troubled, f.lastErr = false, nil
	if err == nil {
		src.epoch = src.epoch%math.MaxInt32 + 1
		return reply, true
	}
	if f.ctx.Err() != nil {
		err = transport.ErrClosed
	}
	src.loseSession(err)
	src.refused(err)
	return reply, false
}

// loseSession gives up all that the session holds, since the leader hands that to other members.
func (src *source) loseSession(cause error) {
	for _, l := range src.leases {
		l.lose(cause)
	}
	for _, a := range slices.Concat(src.sent, src.acks) {
		a.lease.lose(cause)
		src.fetcher.failed(a, a.lease.lost)
	}
	src.leases, src.sent, src.acks, src.epoch, src.ending = nil, nil, nil, 0, false
	clear(src.inSession)
}

// refused ends the loops if err will not pass, and otherwise has the source wait.
func (src *source) refused(err error) {
	_, broken := errors.AsType[*transport.Error](err)
	if broken && !transport.Retriable(err) || errors.Is(err, kerr.UnsupportedVersion) || errors.Is(err, kerr.InvalidRequest) || cluster.Denied(err) {
		src.fetcher.fail(fmt.Errorf("group %q: %w", src.fetcher.config.Group, err))
	}
	src.setback(err)
	src.fetcher.cluster.Refresh()
}

// closeSession releases whatever the session still holds.
func (src *source) closeSession() {
	src.epoch = finalEpoch
	src.send(nil, false)
	src.loseSession(transport.ErrClosed)
}

func (src *source) acknowledge() {
	src.sent, src.acks = src.acks, nil
	if answers, _, ok := src.send(src.sent, false); ok {
		src.confirm(answers)
	}
}

// answers has what a reply says of each partition's acknowledgements.
type answers map[address]error

func (all answers) of(l *lease) error {
	if err, ok := all[l.address()]; ok {
		return err
	}
	return fmt.Errorf("%w: the reply leaves out the partition", transport.ErrProtocol)
}

// confirm takes in the answers to the acknowledgements that were sent.
func (src *source) confirm(all answers) {
	for _, a := range src.sent {
		src.answered(a, all.of(a.lease))
	}
	src.sent = nil
}

// renew restarts the locks of all that is held. It has a request to itself, because a leader takes all of a
// partition's acknowledgements or none, and a group may forbid renewals.
func (src *source) renew(now time.Time) {
	var leases []*lease
	var acks []ack
	for _, l := range src.leases {
		if !l.renewable() || now.Before(l.renewAt) {
			continue
		}
		leases = append(leases, l)
		for _, hand := range l.hands {
			acks = append(acks, ack{lease: l, first: hand.Record.Offset, last: hand.Record.Offset, as: renew})
		}
		for _, r := range l.unread {
			acks = append(acks, ack{lease: l, first: r.FirstOffset, last: r.LastOffset, as: renew})
		}
	}
	answers, duration, ok := src.send(acks, true)
	if !ok {
		return
	}
	for _, l := range leases {
		switch err := answers.of(l); {
		case err == nil:
			l.renewals++
			l.locked(time.Now(), duration)
		case moved(err):
			l.lose(err)
		case transport.Retriable(err):
			src.setback(err)
		default:
			l.unrenewable = err
		}
	}
}

// send makes a ShareAcknowledge request, and returns the answers with the duration of a lock.
func (src *source) send(acks []ack, renews bool) (_ answers, duration time.Duration, ok bool) {
	config := &src.fetcher.config
	req := &kmsg.ShareAcknowledgeRequest{GroupID: &config.Group, MemberID: &config.MemberID, ShareSessionEpoch: src.epoch, IsRenewAck: renews}
	for id, partitions := range byPartition(acks) {
		t := kmsg.ShareAcknowledgeRequestTopic{TopicID: id}
		for number, batches := range partitions {
			t.Partitions = append(t.Partitions, kmsg.ShareAcknowledgeRequestTopicPartition{
				Partition: number, AcknowledgementBatches: encode[kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch](batches),
			})
		}
		req.Topics = append(req.Topics, t)
	}
	reply, ok := exchange(src, req, func(r *kmsg.ShareAcknowledgeResponse) error { return cluster.Refusal(r.ErrorCode, r.ErrorMessage) })
	if !ok {
		return nil, 0, false
	}
	all := answers{}
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			all[address{t.TopicID, p.Partition}] = cluster.Refusal(p.ErrorCode, p.ErrorMessage)
		}
	}
	return all, time.Duration(reply.AcquisitionLockTimeoutMillis) * time.Millisecond, true
}

// grouped has acknowledgements by topic and partition.
type grouped map[[16]byte]map[int32][]ack

func (g grouped) add(p partition, acks ...ack) {
	if g[p.topicID] == nil {
		g[p.topicID] = map[int32][]ack{}
	}
	g[p.topicID][p.number] = append(g[p.topicID][p.number], acks...)
}

func byPartition(acks []ack) grouped {
	g := grouped{}
	for _, a := range acks {
		g.add(a.lease.partition, a)
	}
	return g
}

// wireBatch is the form that both requests give a run of acknowledgements.
type wireBatch = struct {
	FirstOffset, LastOffset int64
	AcknowledgeTypes        []int8
	UnknownTags             kmsg.Tags
}

// encode puts one partition's acknowledgements in order, and joins the runs that several loops have made.
func encode[B ~wireBatch](acks []ack) (batches []B) {
	slices.SortFunc(acks, func(x, y ack) int { return cmp.Compare(x.first, y.first) })
	for i := 0; i < len(acks); {
		run := acks[i]
		for i++; i < len(acks) && acks[i].as == run.as && acks[i].first == run.last+1; i++ {
			run.last = acks[i].last
		}
		batches = append(batches, B{FirstOffset: run.first, LastOffset: run.last, AcknowledgeTypes: []int8{int8(run.as)}})
	}
	return batches
}
