package quorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// A node says what it is waiting for once this has passed, and then at that interval.
const firstComplaint, complaintInterval = 2 * time.Second, 15 * time.Second

// scout looks for the cluster, by asking every node that this one knows of. In doing so it tells them where this one is.
type scout struct {
	*Quorum
	leaderAddress string // As the last survey heard it.
	complainAt    time.Time
}

// report is the outcome of asking at one address.
type report struct {
	address string
	peer    link.Identity
	answer
	err error
}

func (q *Quorum) newScout() *scout {
	return &scout{Quorum: q, complainAt: time.Now().Add(firstComplaint)}
}

// seeds returns the addresses in the settings.
func (q *Quorum) seeds() []string {
	cfg := q.opts.Config
	seeds := slices.Concat(cfg.Bootstrap, cfg.Join)
	for _, voter := range cfg.Voters {
		if voter.NodeID != cfg.NodeID {
			seeds = append(seeds, voter.Address)
		}
	}
	return seeds
}

// addresses returns everywhere that another member may be.
func (q *Quorum) addresses(f folder, more ...string) []string {
	all := slices.Concat(q.seeds(), f.peers, more)
	if f.committed != nil {
		self := raftID(f.identity.Directory)
		all = append(all, peersOf(f.committed, self)...)
		if member := f.committed.Member(self); member != nil && len(f.peers) > 0 {
			all = append(all, member.Address) // If the folder is a copy, the original is there.
		}
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(address string) bool { return address == "" || address == q.opts.Address })
}

// keepInTouch surveys whenever the node is out of contact. It returns once ctx ends or the node is turned away.
func (s *scout) keepInTouch(ctx context.Context) error {
	for pace := s.newBackoff(); ctx.Err() == nil; {
		if s.InContact() || s.Alone() {
			select {
			case <-s.nudge:
			case <-ctx.Done():
			}
			s.complainAt = time.Now().Add(firstComplaint)
			continue
		}
		reports, err := s.survey(ctx)
		if err != nil {
			return err
		}
		if pace.rest(ctx, nil) && !s.InContact() {
			goal := "a leader, which takes a majority of the voters"
			if leader, _ := s.Leader(); leader.Known {
				goal = fmt.Sprintf("to reach the leader, node %d, and catch up with it", leader.NodeID)
			}
			s.complain(goal, reports)
		}
	}
	return context.Cause(ctx)
}

// survey asks everywhere at once, and stops early at an answer that settles the matter. An error is final.
func (s *scout) survey(ctx context.Context) (reports []report, err error) {
	folder := s.view.folder()
	addresses := s.addresses(folder, s.leaderAddress)
	ctx, cancel := context.WithCancel(ctx)
	var askers sync.WaitGroup
	defer askers.Wait()
	defer cancel()
	arrivals := make(chan report, len(addresses))
	for _, address := range addresses {
		askers.Go(func() { arrivals <- s.ask(ctx, address) })
	}
	for range addresses {
		r := <-arrivals
		if err := r.verdict(); err != nil {
			return nil, err
		}
		reports = append(reports, r)
		s.leaderAddress = cmp.Or(r.Leader, s.leaderAddress)
		if r.Seat != nil || r.Leader != "" && r.Leader != s.opts.Address && !slices.Contains(addresses, r.Leader) {
			return reports, nil
		}
	}
	if s.view.isStarted() {
		return reports, nil
	}
	return reports, s.turnedAway(reports, folder.peers)
}

func (s *scout) ask(ctx context.Context, address string) (r report) {
	r.address = address
	conn, err := s.dial(ctx, targetAt(address, s.memberAt(address)), link.Join)
	if err != nil {
		r.err = err
		return r
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err = sendJSON(conn, s.greeting()); err == nil {
		err = s.receiveJSON(conn, maxAnswerBytes, &r.answer)
	}
	if err = cmp.Or(err, r.From.check()); err != nil {
		return report{address: address, err: fmt.Errorf("ask %s: %w", address, err)}
	}
	if r.peer = conn.Peer; r.From.HasLog && s.view.isServing() {
		_ = s.introduce(ctx, r.From.from(r.peer)) // If it is a copy, it will be told when it asks.
	}
	return r
}

// memberAt returns the member whose address that is, or nil. The settings are newer than the log.
func (s *scout) memberAt(address string) *metadata.Member {
	for member := range s.Committed().Members() {
		if member.Address == address && !slices.Contains(s.seeds(), address) {
			return member
		}
	}
	return nil
}

// verdict returns the error that ends this node's part in the cluster, if the report holds one.
func (r report) verdict() error {
	if refusal, ok := errors.AsType[*link.Refusal](r.err); ok && refusal.Cause == link.OlderLineage {
		return refusal
	}
	switch {
	case r.Refusal != "":
		return fmt.Errorf("node %d at %s refused this node: %s", r.peer.NodeID, r.address, r.Refusal)
	case r.NotMember:
		return errNotMember
	}
	return nil
}

// turnedAway returns a refusal which shows that the settings lead to a cluster that is not this folder's. A refusal at a
// member's address shows that only if no seed is left to try: that member may have been wiped, and started alone.
// So does a failed proof, which may be the other node's fault.
func (s *scout) turnedAway(reports []report, peers []string) error {
	var byStranger, byPeer error
	untried := false
	for _, r := range reports {
		refusal, refused := errors.AsType[*link.Refusal](r.err)
		switch {
		case r.err == nil && r.From.HasLog && r.peer.Incarnation != s.incarnation:
			return nil
		case !slices.Contains(s.seeds(), r.address):
		case !refused || refusal.Cause == link.NewerLineage:
			untried = untried || r.peer.Incarnation != s.incarnation
		case slices.Contains(peers, r.address) || refusal.Cause == link.Unproven:
			byPeer = refusal
		default:
			byStranger = refusal
		}
	}
	if untried {
		return byStranger
	}
	return cmp.Or(byStranger, byPeer)
}

// complain records what the node is waiting for, and logs that once in a while.
func (s *scout) complain(goal string, reports []report) {
	var findings []string
	for _, r := range reports {
		switch {
		case r.err != nil:
			findings = append(findings, r.err.Error())
		case r.Obstacle != "":
			findings = append(findings, r.address+": "+r.Obstacle)
		case !r.From.Empty && !r.From.HasLog:
			findings = append(findings, r.address+" has lost its metadata")
		}
	}
	slices.Sort(findings)
	obstacle := strings.Join(append([]string{"it needs " + goal}, findings...), "; ")
	s.view.setObstacle(obstacle)
	if now := time.Now(); !now.Before(s.complainAt) {
		s.complainAt = now.Add(complaintInterval)
		s.opts.Logger.Warn("this node is waiting for the cluster", "reason", obstacle)
	}
}
