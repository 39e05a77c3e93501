package simulation

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/testcluster"
)

func (n *nemesis) faults() []func() {
	faults := []func(){
		n.kill, n.killAll, n.dwindle, n.dwindle, n.stop, n.pause, n.slowDisk, n.fillDisk,
		n.isolate, n.split, n.cutOneWay, n.loseReplies, n.disconnect, n.slowLink,
		n.reassign, n.reassign, n.elect, n.changeMembers, n.changeVoters,
	}
	if n.toleratesLateRequests() {
		faults = append(faults, n.holdRequests, n.holdRequests)
	}
	if n.variant == cached {
		return faults
	}
	return append(faults, n.cutPower, n.cutPower, n.blackout, n.failSync, n.wipe, n.wipe, n.damage, n.damage)
}

func (n *nemesis) kill()     { n.crash("kill", n.Kill, n.target()) }
func (n *nemesis) killAll()  { n.crash("kill", n.Kill, n.Nodes()...) }
func (n *nemesis) cutPower() { n.crash("cut the power of", n.CutPower, n.target()) }
func (n *nemesis) blackout() { n.crash("cut the power of", n.CutPower, n.Nodes()...) }

func (n *nemesis) crash(how string, end func(...int32), ids ...int32) {
	n.ambush(choose(n.random, ids...))
	n.noteFault("%s %v", how, ids)
	end(ids...)
	for _, id := range ids {
		if len(ids) > 1 && n.random.IntN(4) > 0 { // Or few blackouts would end before the next.
			n.after(n.between(time.Millisecond, 300*time.Millisecond), func() { n.startIfThere(id) })
		} else {
			n.later(id, n.start)
		}
	}
}

func (n *nemesis) startIfThere(id int32) {
	if n.exists(id) {
		n.start(id)
	}
}

// dwindle kills a partition's replicas one by one, so that each has more than the one before, and starts them in any
// order. One may come back empty.
func (n *nemesis) dwindle() {
	replicas := slices.Clone(n.placement()[n.focus])
	n.random.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] })
	gap := n.between(2*stirTime, time.Second)
	for i, id := range replicas {
		at, wipe := time.Duration(i)*gap, n.variant != cached && n.random.IntN(3) == 0 && n.claim(id)
		n.after(at+gap/2, n.stir)
		n.after(at, func() {
			if !n.exists(id) {
				return
			}
			n.noteFault("kill %d in its turn", id)
			if n.Kill(id); wipe && n.victim == id {
				n.wipeNode(id)
			}
		})
		n.after(time.Duration(len(replicas))*gap+n.between(time.Millisecond, time.Second), func() { n.startIfThere(id) })
	}
}

func (n *nemesis) stop() {
	id := n.target()
	n.noteFault("stop %d", id)
	stopped, deadline := n.BeginStop(id), time.Now().Add(patience)
	var restart func(int32)
	restart = func(id int32) {
		select {
		case <-stopped:
			n.start(id)
		default:
			if time.Now().After(deadline) {
				n.t.Fatalf("node %d has not stopped in %v", id, patience)
			}
			n.later(id, restart)
		}
	}
	n.later(id, restart)
}

func (n *nemesis) pause() {
	id := n.target()
	n.ambush(id)
	n.noteFault("pause %d", id)
	n.Pause(id)
	n.later(id, n.Resume)
}

// others returns the nodes but one, in a random order.
func (n *nemesis) others(id int32) []int32 {
	ids := slices.DeleteFunc(n.Nodes(), func(other int32) bool { return other == id })
	n.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return ids
}

func (n *nemesis) isolate() {
	id := n.target()
	n.cut([]int32{id}, n.others(id), true)
}

// split leaves some nodes on neither side, so that they see both.
func (n *nemesis) split() {
	id := n.target()
	others := n.others(id)
	n.cut([]int32{id, others[0]}, others[1:2+n.random.IntN(len(others)-1)], true)
}

func (n *nemesis) cutOneWay() {
	id := n.target()
	others := n.others(id)
	from, to := []int32{id}, others[:1+n.random.IntN(len(others))]
	if n.random.IntN(2) == 0 {
		from, to = to, from
	}
	n.cut(from, to, false)
}

func (n *nemesis) loseReplies() { n.cut([]int32{n.target()}, []int32{testcluster.Clients}, false) }

// holdRequests lets requests arrive after their own retries, and after their senders have gone.
func (n *nemesis) holdRequests() { n.cut([]int32{testcluster.Clients}, []int32{n.target()}, false) }

// toleratesLateRequests leaves out what the protocol cannot guard against, in Kafka either: a late commit moves an
// offset back, and before version 2 a late EndTxn ends the next transaction.
func (n *nemesis) toleratesLateRequests() bool {
	return n.theme.name != recordsTheme && n.Newest().Feature(metadata.TransactionVersion) >= 2
}

func (n *nemesis) cut(from, to []int32, bothWays bool) {
	n.noteFault("cut %v from %v, both ways: %t", from, to, bothWays)
	eachLink := func(do func(a, b int32)) {
		for _, a := range from {
			for _, b := range to {
				if (a == testcluster.Clients || n.exists(a)) && (b == testcluster.Clients || n.exists(b)) {
					if do(a, b); bothWays {
						do(b, a)
					}
				}
			}
		}
	}
	eachLink(n.CutOneWay)
	reset := n.random.IntN(2) == 0
	n.after(n.outage(), func() {
		n.noteFault("heal %v from %v, with a reset: %t", from, to, reset)
		if reset {
			eachLink(n.Disconnect)
		}
		eachLink(n.HealOneWay)
	})
}

func (n *nemesis) disconnect() {
	id := n.target()
	n.ambush(id)
	other := choose(n.random, append(n.others(id), testcluster.Clients, testcluster.Clients)...)
	n.noteFault("disconnect %d from %d", id, other)
	n.Disconnect(id, other)
}

func (n *nemesis) slowLink() {
	id := n.target()
	other, delay := n.others(id)[0], n.between(20*time.Millisecond, 2*time.Second)
	n.noteFault("delay %d and %d by %v", id, other, delay)
	n.Delay(id, other, delay)
	n.after(n.outage(), func() {
		for _, end := range []int32{id, other} {
			if n.exists(end) {
				n.giveLatency(end)
			}
		}
	})
}

func (n *nemesis) slowDisk() {
	id, syncTime := n.target(), n.between(50*time.Millisecond, 4*time.Second)
	n.noteFault("make the syncs of %d take %v", id, syncTime)
	n.SlowDisk(id, syncTime)
	n.later(id, n.giveLatency)
}

// fillDisk may stop the node, or keep it from starting.
func (n *nemesis) fillDisk() {
	id := n.target()
	n.noteFault("fill the disk of %d", id)
	n.FillDisk(id)
	n.later(id, n.FreeDisk)
}

// failSync stops the node, whenever it next syncs.
func (n *nemesis) failSync() {
	id := n.target()
	n.noteFault("fail a sync of %d", id)
	n.FailSync(id)
	n.later(id, func(id int32) { // In case it has not.
		n.Kill(id)
		n.start(id)
	})
}

// nextVictim returns the node that may lose data, unless that has gone for good.
func (n *nemesis) nextVictim() (int32, bool) {
	n.claim(n.target())
	return n.victim, n.exists(n.victim)
}

func (n *nemesis) wipe() {
	if id, ok := n.nextVictim(); ok {
		n.wipeNode(id)
		n.later(id, n.start)
	}
}

func (n *nemesis) wipeNode(id int32) {
	n.noteFault("wipe %d", id)
	n.Wipe(id)
	n.latent = false
}

// damage strikes a node that is down. A bit of a segment may also flip while it runs.
func (n *nemesis) damage() {
	id, ok := n.nextVictim()
	if !ok {
		return
	}
	p := choose(n.random, n.focus, choose(n.random, partitions...), choose(n.random, partitions...))
	files := choose(n.random, testcluster.Journal, testcluster.RaftLog, testcluster.Segments(p.Topic, p.Partition), testcluster.Segments(p.Topic, p.Partition))
	segment := files != testcluster.Journal && files != testcluster.RaftLog
	how, harm := "flip a bit in", n.FlipBit
	// A journal that is cut short looks like a torn write. A large batch goes to a consumer unchecked.
	truncates := files != testcluster.Journal && n.random.IntN(3) == 0 || segment && n.variant == bulky
	if truncates {
		how, harm = "truncate", n.Truncate
	}
	if truncates || !segment || n.random.IntN(2) == 0 {
		n.CutPower(id)
		n.later(id, n.start)
	}
	if harm(id, files) == nil {
		n.noteFault("%s %v on %d", how, files, id)
		n.latent = n.latent || segment
	}
}
