package quorum

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// Every log begins with a snapshot that lists the founders.
const foundingIndex, foundingTerm = 1, 1

// enroll gives a folder with no log a place in a cluster.
//
// Of the listed nodes, the controller with the lowest id founds the cluster, once it has found all of them empty.
// It names the folders of all, and each then takes its seat from any node that has one. So a crash at any step leaves
// either nothing, or a cluster that the others can still enter as the voters that they were meant to be.
func (q *Quorum) enroll() error {
	s := q.newScout()
	for pace := q.newBackoff(); ; {
		reports, err := s.survey(q.running)
		if err != nil {
			return err
		}
		place, err := q.findSeat(reports)
		if err != nil {
			return err
		}
		if place != nil {
			return q.settle(*place)
		}
		s.complain(q.goal(reports), reports)
		if !pace.rest(q.running, q.nudge) {
			return context.Cause(q.running)
		}
	}
}

func (q *Quorum) goal(reports []report) string {
	switch {
	case !q.view.folder().isEmpty() || slices.ContainsFunc(reports, hasHistory):
		return "a leader to admit it; if a majority of the voters is lost for good, run `klamm cluster recover` on a survivor"
	case q.mayFound():
		return "every listed node to be up, for the first start"
	}
	return "a running cluster to join"
}

func hasHistory(r report) bool { return r.err == nil && !r.From.Empty }

// findSeat returns the seat that another node has offered, or one in a new cluster, or nil.
func (q *Quorum) findSeat(reports []report) (*seat, error) {
	wanted := q.opts.Dir.NodeID
	for _, r := range reports {
		switch {
		case r.Seat == nil:
		case wanted != datadir.NoNodeID && r.Seat.NodeID != wanted:
			return nil, fmt.Errorf("the cluster has admitted this data folder as node %d; set node.id=%[1]d, or choose another folder", r.Seat.NodeID)
		default:
			return r.Seat, nil
		}
	}
	if !q.mayFound() || slices.ContainsFunc(reports, func(r report) bool { return r.err != nil || hasHistory(r) }) {
		return nil, nil
	}
	return q.found(reports)
}

func (q *Quorum) mayFound() bool {
	cfg := q.opts.Config
	return cfg.Controller && len(cfg.Join) == 0 && q.view.folder().isEmpty()
}

// found returns this node's seat in a new cluster of the empty nodes in reports, or nil if that is for another to found.
func (q *Quorum) found(reports []report) (*seat, error) {
	cfg, self := q.opts.Config, q.Identity()
	listed := len(cfg.Bootstrap) == 0 || slices.Contains(cfg.Bootstrap, q.opts.Address)
	founders := []metadata.Member{q.greeting().from(self).member}
	clusterID := cmp.Or(self.ClusterID, cfg.ClusterID)
	for _, r := range reports {
		if r.peer.Incarnation == self.Incarnation {
			listed = true
			continue
		}
		wanted := cmp.Or(r.peer.ClusterID, r.From.WantedCluster)
		if clusterID = cmp.Or(clusterID, wanted); wanted != "" && wanted != clusterID {
			return nil, fmt.Errorf("the node at %s wants cluster id %q, and another %q; set the same cluster.id on all", r.address, wanted, clusterID)
		}
		var err error
		if founders, err = q.addFounder(founders, r); err != nil {
			return nil, err
		}
	}
	if !listed || slices.ContainsFunc(founders, func(m metadata.Member) bool { return m.Controller && m.NodeID < self.NodeID }) {
		return nil, nil
	}
	image, err := foundingImage(founders)
	if err != nil {
		return nil, err
	}
	return seatIn(image, link.Identity{ClusterID: cmp.Or(clusterID, datadir.NewClusterID())}, raftID(self.Directory)), nil
}

func (q *Quorum) addFounder(founders []metadata.Member, r report) ([]metadata.Member, error) {
	member := r.From.from(r.peer).member
	for _, voter := range q.opts.Config.Voters {
		if voter.Address == r.address && voter.NodeID != member.NodeID {
			return nil, fmt.Errorf("controller.quorum.voters lists node %d at %s, but node %d is there; correct one of them",
				voter.NodeID, r.address, member.NodeID)
		}
	}
	for _, other := range founders {
		switch {
		case other == member, member.NodeID == datadir.NoNodeID:
			return founders, nil // It is listed under two names, or will ask for an id later.
		case other.RaftID == member.RaftID:
			return nil, copyError(member.NodeID, r.address)
		case other.NodeID == member.NodeID:
			return nil, fmt.Errorf("the nodes at %s and %s both have id %d; give each a node.id of its own", other.Address, r.address, member.NodeID)
		}
	}
	return append(founders, member), nil
}

func foundingImage(founders []metadata.Member) (*metadata.Image, error) {
	var records []metadata.Record
	version := uint64(maxVersion)
	for _, member := range founders {
		member.Voter, version = member.Controller, min(version, member.MaxVersion)
		records = append(records, &metadata.MemberRecord{Member: member})
	}
	image, _, err := metadata.Empty().Apply(foundingIndex, append(records, &metadata.VersionRecord{Version: version})...)
	return image, err
}
