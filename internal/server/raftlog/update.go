package raftlog

import (
	"errors"
	"fmt"
	"math"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// update is the payload of a frame. On disk it is the message in which Raft itself carries these three things.
type update struct {
	snapshot  *pb.Snapshot // In a file's first update, and no other.
	entries   []*pb.Entry  // They replace those from the same index on.
	hardState *pb.HardState
}

func (u update) encode() ([]byte, error) {
	return proto.Marshal(&pb.Message{
		Type:     pb.MsgStorageAppend.Enum(),
		Snapshot: u.snapshot,
		Entries:  u.entries,
		Term:     new(u.hardState.GetTerm()),
		Vote:     new(u.hardState.GetVote()),
		Commit:   new(u.hardState.GetCommit()),
	})
}

func decodeUpdate(payload []byte) (update, error) {
	var m pb.Message
	err := proto.Unmarshal(payload, &m)
	return update{m.GetSnapshot(), m.GetEntries(), newHardState(m.GetTerm(), m.GetVote(), m.GetCommit())}, err
}

func newHardState(term, vote, commit uint64) *pb.HardState {
	return &pb.HardState{Term: &term, Vote: &vote, Commit: &commit}
}

// state is the log in memory. The getters of a MemoryStorage that it calls cannot fail.
type state struct{ *raft.MemoryStorage }

func newState() state { return state{raft.NewMemoryStorage()} }

func (s state) hardState() *pb.HardState {
	hardState, _, _ := s.InitialState()
	return hardState
}

// bounds returns the index of the snapshot and that of the last entry.
func (s state) bounds() (compacted, last uint64) {
	first, _ := s.FirstIndex()
	last, _ = s.LastIndex()
	return first - 1, last
}

func (s state) entriesAfter(index uint64) []*pb.Entry {
	_, last := s.bounds()
	if index >= last {
		return nil
	}
	entries, _ := s.Entries(index+1, last+1, math.MaxUint64)
	return entries
}

// whole returns the update that rebuilds s from nothing.
func (s state) whole() update {
	snapshot, _ := s.Snapshot()
	return update{snapshot, s.entriesAfter(snapshot.GetMetadata().GetIndex()), s.hardState()}
}

// check refuses an update that would leave a log on which Raft panics.
func (s state) check(u update) error {
	compacted, last := s.bounds()
	if u.snapshot != nil {
		compacted = u.snapshot.GetMetadata().GetIndex()
		last = compacted
	}
	for i, entry := range u.entries {
		index := entry.GetIndex()
		if index <= compacted || index-1 > last || i > 0 && index-1 != last {
			return fmt.Errorf("entry %d does not follow on from a log that runs from %d to %d", index, compacted, last)
		}
		last = index
	}
	if last == math.MaxUint64 {
		return errors.New("the log has run out of indexes")
	}
	if commit := u.hardState.GetCommit(); commit < compacted || commit > last {
		return fmt.Errorf("commit index %d is outside a log that runs from %d to %d", commit, compacted, last)
	}
	return nil
}

// apply takes an update that has passed check.
func (s state) apply(u update) error {
	if u.snapshot != nil {
		if err := s.ApplySnapshot(u.snapshot); err != nil {
			return err
		}
	}
	return errors.Join(s.Append(u.entries), s.SetHardState(u.hardState))
}

func replay(payloads [][]byte) (state, error) {
	s := newState()
	for i, payload := range payloads {
		u, err := decodeUpdate(payload)
		if err == nil {
			err = s.check(u)
		}
		if err == nil {
			err = s.apply(u)
		}
		if err != nil {
			return state{}, fmt.Errorf("frame %d: %w", i+1, err)
		}
	}
	return s, nil
}
