package quorum

import (
	"slices"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	// maxVoters bounds the voters that are chosen automatically.
	maxVoters = 5
	// replaceTicks is how long a voter is down before a learner takes its place. It outlasts a restart.
	replaceTicks = 10 * sessionTicks
)

// standing is how the leader finds a member.
type standing struct {
	*metadata.Member
	leads    bool
	live     bool // It has just been heard from.
	caughtUp bool // It is live, and has the committed log.
	lost     bool // It has been down for long.
}

// nextVoterChange returns the member that should next gain or lose its vote, or nil.
//
// The voters are the controllers that an operator has chosen, or else those that are configured. With neither, they
// are the largest odd number of the controllers, since one more voter would only be one more that can fail.
func nextVoterChange(members []standing, configured []config.Voter) *metadata.Member {
	anyChosen := slices.ContainsFunc(members, func(s standing) bool { return s.Chosen })
	automatic := !anyChosen && len(configured) == 0
	var voters, ready, unwanted []standing
	candidates := 0
	for _, s := range members {
		wanted := s.Controller && (automatic || s.Chosen || !anyChosen && slices.ContainsFunc(configured, hasNodeID(s.NodeID)))
		switch {
		case wanted && s.Voter:
			voters = append(voters, s)
		case wanted && s.caughtUp:
			ready = append(ready, s)
		case s.Voter:
			unwanted = append(unwanted, s)
		}
		if wanted {
			candidates++
		}
	}
	size := candidates
	if automatic {
		size = (min(candidates, maxVoters) - 1) | 1
	}

	var options []standing
	if len(voters) < size && (!automatic || len(voters)%2 == 0 || len(ready) > 1) {
		options = slices.Clone(ready)
	}
	options = append(options, worstFirst(unwanted)...)
	for _, s := range worstFirst(voters) {
		if automatic && (len(voters) > size || s.lost && len(ready) > 0) {
			options = append(options, s)
		}
	}
	for _, s := range options {
		if keepsMajority(members, s.RaftID) {
			return s.Member
		}
	}
	return nil
}

// worstFirst puts voters in the order in which they can best be spared.
func worstFirst(voters []standing) []standing {
	worth := func(s standing) int {
		return slices.Index([]bool{s.lost, !s.live, !s.leads, true}, true)
	}
	slices.SortStableFunc(voters, func(a, b standing) int { return worth(a) - worth(b) })
	return voters
}

// keepsMajority reports whether most voters would be live, were one member to gain or lose its vote.
func keepsMajority(members []standing, changed uint64) bool {
	voters, live := 0, 0
	for _, s := range members {
		if s.Voter != (s.RaftID == changed) {
			voters++
			if s.live {
				live++
			}
		}
	}
	return 2*live > voters
}
