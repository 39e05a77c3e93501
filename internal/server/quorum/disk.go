package quorum

import (
	"slices"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// stallTicks is how long a node stays in touch while one write is under way. A disk that is busy with records can take
// seconds to sync. One that takes longer than this is taken to hang, and the node falls silent so that others take over.
const stallTicks = 4 * sessionTicks

// diskWork is the loop's business with the disk, which does one job at a time.
type diskWork struct {
	job *job // Nil while the disk is idle.
	// membersIndex is that of the last change of members that was applied. A restart must find the members that this
	// node has shown, so a commit index that covers it is saved.
	membersIndex uint64
	nextPeers    int64 // The tick from which to try again to record the peers.
	// diskFull holds from a write that found no space until one that does, or until none has been tried for a session.
	diskFull     bool
	diskFullTick int64
}

// job is a write that goes on beside the loop.
type job struct {
	began  int64
	done   chan struct{}
	finish func() error // Is called on the loop, once done is closed.
}

func (c *core) startJob(write func(), finish func() error) {
	j := &job{began: c.clock, done: make(chan struct{}), finish: finish}
	c.job = j
	c.helpers.Go(func() {
		defer close(j.done)
		write()
	})
}

func (c *core) jobDone() <-chan struct{} {
	if c.job == nil {
		return nil
	}
	return c.job.done
}

// awaitJob ends the job that is under way, if there is one. The loop stands still meanwhile.
func (c *core) awaitJob() error {
	j := c.job
	if j == nil {
		return nil
	}
	<-j.done
	c.job = nil
	return j.finish()
}

// tendDisk starts the job that is due, unless one is under way.
func (c *core) tendDisk() error {
	switch {
	case c.job != nil && c.clock-c.job.began >= stallTicks:
		c.opts.Logger.Error("a write of the metadata has not ended, so this node is silent until it does; check the disk",
			"waited", c.ticks(stallTicks), "dir", logPath(c.opts.Dir))
		<-c.job.done
	case c.job != nil:
	case c.ledger.snapshotDue(c.opts.Config.MetadataSnapshotBytes):
		return c.startSnapshot()
	case c.isSoleMember() && len(c.waiting) == 0:
		// What a sole member does of its own accord can wait for the sync of the next decision.
	case c.mustSave() || c.newPeers() != nil:
		c.startSave()
	}
	return nil
}

// sitOutStall keeps the node silent for as long as the disk hangs under its records.
func (c *core) sitOutStall() {
	limit := c.ticks(stallTicks)
	if c.opts.Stalled() < limit {
		return
	}
	c.opts.Logger.Error("a write of records has not ended, so this node is silent until it does; check the disk", "waited", limit)
	for c.opts.Stalled() >= limit {
		if !notify.Sleep(c.ctx, c.tick) {
			return
		}
	}
}

// mustSave reports whether messages and answers may rest on something that is not yet durable.
func (c *core) mustSave() bool {
	return c.ledger.holdsPromises() || c.membersIndex > c.ledger.saved.GetCommit()
}

// newPeers returns the addresses that the folder should now be given, or nil.
func (c *core) newPeers() []string {
	peers := peersOf(c.applied, c.id)
	if c.diskFull || c.clock < c.nextPeers || slices.Equal(peers, c.opts.Dir.Peers) {
		return nil
	}
	return peers
}

// startSave makes durable all that is staged, and then sends the messages that have waited for it.
func (c *core) startSave() {
	var logErr, peersErr error
	staged, peers, messages := c.ledger.staged, c.newPeers(), c.outbox
	c.outbox = nil
	c.promiseVote()
	c.startJob(func() {
		if logErr = c.ledger.write(staged); logErr == nil && peers != nil {
			peersErr = c.opts.Dir.SetPeers(peers)
		}
	}, func() error {
		if logErr != nil {
			return logErr
		}
		c.ledger.written(staged)
		c.diskFull = false
		c.showFolder()
		if vfs.IsFull(peersErr) { // The log has room set aside, and that file has none.
			c.nextPeers, peersErr = c.clock+1, nil
		}
		if peersErr == nil {
			c.sendAll(messages)
		}
		return peersErr
	})
}

// startSnapshot replaces the released entries with a snapshot.
func (c *core) startSnapshot() error {
	image, bytes := c.ledger.released, 0
	term, err := c.ledger.Term(image.Index)
	if err != nil {
		return err
	}
	c.ledger.backlog = backlog{} // Whatever happens: on a full disk, trying after every entry would only slow things down.
	c.startJob(func() {
		snapshot := snapshotOf(image, term)
		bytes, err = len(snapshot.GetData()), c.ledger.file.SaveSnapshot(snapshot)
	}, func() error {
		c.ledger.backlog.snapshotBytes = bytes
		if c.ledger.reread(); vfs.IsFull(err) {
			c.opts.Logger.Warn("the disk is too full for a snapshot of the metadata; keeping its log", "dir", logPath(c.opts.Dir))
			return nil
		}
		return err
	})
	return nil
}

// releasable returns the index up to which the log is both committed and durable.
func (c *core) releasable() uint64 {
	index := c.applied.Index
	if entries := c.ledger.entries; len(entries) > 0 {
		index = min(index, entries[0].GetIndex()-1)
	}
	if saved := c.ledger.saved.GetCommit(); c.membersIndex > saved {
		index = min(index, saved)
	}
	return max(index, c.ledger.released.Index)
}
