package replica

import (
	"slices"

	"github.com/klamm-io/klamm/internal/server/storage"
)

// cut is a change to a follower's log that must be durable before it fetches again.
type cut struct {
	// offset is where the log is to end. With reset it is to start there too, and so be empty.
	offset int64
	reset  bool
}

// mend asks for the work on a follower's log that waits for the disk.
func (f *following) mend() { f.partition.manager.toMend.push(f, &f.toMend) }

// runMender does such work for all partitions together, since each kind costs one checkpoint however many need it.
func (m *Manager) runMender() {
	for {
		select {
		case <-m.running.Done():
			return
		case <-m.toMend.wake:
		}
		var truncations, resets, trims mending
		followers := slices.Collect(m.toMend.drain)
		for _, f := range followers {
			switch c, start := f.beginMending(); {
			case c != nil && c.reset:
				resets.add(f, c.offset)
			case c != nil:
				truncations.add(f, c.offset)
			case start > 0:
				trims.add(f, start)
			}
		}
		truncations.run(m.opts.Store.Truncate, (*following).finishCut)
		resets.run(m.opts.Store.Reset, (*following).finishCut)
		trims.run(m.opts.Store.DeleteBefore, (*following).finishTrim)
		for _, f := range followers {
			if p := f.partition; p.Err() == nil && p.inSync.Load() {
				p.log.DropOldCopy()
			}
		}
	}
}

// mending is one kind of work, for many logs.
type mending struct {
	followers []*following
	cuts      []storage.Cut
}

func (w *mending) add(f *following, offset int64) {
	w.followers, w.cuts = append(w.followers, f), append(w.cuts, storage.Cut{Log: f.partition.log, Offset: offset})
}

func (w *mending) run(work func([]storage.Cut) []error, finish func(f *following, offset int64, err error)) {
	if len(w.cuts) == 0 {
		return
	}
	for i, err := range work(w.cuts) {
		f := w.followers[i]
		if err != nil {
			f.partition.manager.warn("cannot make a replica match its leader; will try again", f.partition.log, err)
		}
		f.partition.mu.Lock()
		finish(f, w.cuts[i].Offset, err)
		f.partition.mu.Unlock()
		f.prompt()
	}
}

// beginMending returns the cut to make, or else the start to delete up to, or neither.
func (f *following) beginMending() (c *cut, start int64) {
	p := f.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.Err() != nil:
	case f.cut != nil:
		f.cutDone = make(chan struct{})
		// Only after an unclean election is this less than it was.
		p.highWatermark.Store(min(p.highWatermark.Load(), f.cut.offset))
		f.leader, f.trimmed = bounds{}, 0
		return f.cut, 0
	case f.leader.start > f.trimmed:
		return nil, f.leader.start
	}
	return nil, 0
}

func (f *following) finishCut(_ int64, err error) {
	p := f.partition
	p.synced.Store(p.log.Offsets().Synced)
	p.highWatermark.Store(min(p.highWatermark.Load(), p.synced.Load()))
	close(f.cutDone)
	if f.cutDone = nil; err == nil {
		f.cut = nil
	} else {
		f.source.failed.push(f, &f.failed)
	}
}

func (f *following) finishTrim(start int64, err error) {
	if err == nil {
		f.trimmed = start
		f.partition.announce()
	} else {
		f.source.failed.push(f, &f.failed)
	}
}
