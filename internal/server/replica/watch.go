package replica

import (
	"slices"

	"github.com/klamm-io/klamm/internal/notify"
)

// Version counts the changes to what a consumer can see of a partition.
type Version uint64

// Version returns the present count. Take it before reading the partition, and pass it to [Watch.Arm].
func (p *Partition) Version() Version { return Version(p.version.Load()) }

// Watcher hears of a change to a partition.
type Watcher interface {
	// Changed is called with the partition locked, so it must be quick and must not call the partition.
	Changed()
}

// Watch tells its Watcher once of the next change to a partition. It has to be armed again after that,
// so a reader that is busy or gone costs the partition nothing. It is for one goroutine at a time, and must not
// be copied once armed.
type Watch struct {
	Watcher Watcher

	partition *Partition // Where it was last armed.
	// position is one more than the index in partition.watches, and 0 if not there. The partition's mu guards it.
	position int
}

// Arm asks to hear when p's high watermark or last stable offset moves, its start or its in-sync set changes,
// or the epoch ends. If one of these has happened since seen, it returns false instead, so no change can be missed.
func (w *Watch) Arm(p *Partition, seen Version) bool {
	if w.partition != p {
		w.Disarm()
		w.partition = p
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Version() != seen || p.Err() != nil {
		return false
	}
	if w.position == 0 {
		p.watches = append(p.watches, w)
		w.position = len(p.watches)
	}
	return true
}

// Disarm withdraws the watch. Once it returns, the Watcher is not called.
func (w *Watch) Disarm() {
	p := w.partition
	if p == nil {
		return
	}
	w.partition = nil
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.position == 0 {
		return
	}
	last := len(p.watches) - 1
	moved := p.watches[last]
	p.watches[w.position-1], moved.position = moved, w.position
	p.watches[last], w.position = nil, 0
	p.watches = p.watches[:last]
}

// Watch makes a non-blocking send on ch whenever [Watch.Arm] would hear of something, until stop is called.
func (p *Partition) Watch(ch chan<- struct{}) (stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.channels = append(p.channels, ch)
	if p.Err() != nil {
		notify.Send(ch)
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.channels, ch); i >= 0 {
			p.channels = slices.Delete(p.channels, i, i+1)
		}
	}
}

// announce tells the watchers of a change that has been made. The caller holds mu.
func (p *Partition) announce() {
	p.version.Add(1)
	for _, w := range p.watches {
		w.position = 0
		w.Watcher.Changed()
	}
	clear(p.watches)
	p.watches = p.watches[:0]
	for _, ch := range p.channels {
		notify.Send(ch)
	}
}
