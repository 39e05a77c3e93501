package txn

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"
)

// rivals are instances of a producer that fight over one transactional id, in version 2 of the protocol.
// Any request that one has made may arrive, or arrive again, at any later time.
type rivals struct {
	*world
	current  []Producer // By instance.
	requests []attempt
	pending  map[int]attempt // By the place of the reply.

	holder   map[Producer]int
	added    map[Producer][]Partition // Acknowledged, by the epoch of their transaction.
	outcomes map[Producer]*Markers
}

type attempt struct {
	instance int
	request  request
}

func (r *rivals) ask(t *rapid.T) {
	i := rapid.IntRange(0, len(r.current)-1).Draw(t, "instance")
	p, kind := r.current[i], rapid.IntRange(0, 6).Draw(t, "kind")
	a := attempt{instance: i}
	switch {
	case p == NoProducer || kind == 0:
		a.request = r.initRequest(p)
	case kind <= 3:
		a.request = addRequest(p, int32(kind))
	default:
		a.request = r.endRequest(p, kind > 4, true)
	}
	r.requests = append(r.requests, a)
	r.pending[r.send(a.request)] = a
}

func (r *rivals) repeat(t *rapid.T) {
	if len(r.requests) == 0 {
		t.Skip()
	}
	a := r.requests[len(r.requests)-1-rapid.IntRange(0, len(r.requests)-1).Draw(t, "age")]
	switch in := a.request.(type) { // A broker never offers an id twice.
	case *Init:
		a.request = r.initRequest(in.Producer)
	case *End:
		a.request = r.endRequest(in.Producer, in.Commit, true)
	}
	r.pending[r.send(a.request)] = a
}

func (r *rivals) noteMarkers(t *rapid.T) {
	for _, m := range r.markers {
		of := Producer{m.Producer.ID, m.Producer.Epoch - 1}
		if before := r.outcomes[of]; before != nil && !reflect.DeepEqual(before, m) {
			t.Fatalf("a transaction ended with %+v and with %+v", before, m)
		}
		r.outcomes[of] = m
	}
}

func (r *rivals) noteReply(t *rapid.T, a attempt, value any) {
	switch in := a.request.(type) {
	case *Add:
		r.added[in.Producer] = append(r.added[in.Producer], in.Partitions[0].Partition)
		return
	case *End:
		if m := r.outcomes[in.Producer]; m == nil || m.Commit != in.Commit {
			t.Fatalf("%+v succeeded, and its markers are %+v", in, m)
		}
	}
	given := value.(Producer)
	if holder, taken := r.holder[given]; taken && holder != a.instance || given.Epoch == spentEpoch {
		t.Fatalf("instance %d was given %v; the holders are %v", a.instance, given, r.holder)
	}
	r.holder[given] = a.instance
	if rapid.IntRange(0, 4).Draw(t, "reply") < 4 {
		r.current[a.instance] = given
	}
}

func (r *rivals) check(t *rapid.T) {
	r.noteMarkers(t)
	for place, reply := range r.replies {
		if a, ok := r.pending[place]; ok && !errors.Is(reply.Err, errPending) {
			if delete(r.pending, place); reply.Err == nil {
				r.noteReply(t, a, reply.Value)
			}
		}
	}
	for p, m := range r.outcomes {
		for _, added := range r.added[p] {
			if !slices.Contains(m.Partitions, added) {
				t.Fatalf("%v joined the transaction of %v, whose markers are %+v", added, p, m)
			}
		}
	}
	live, replayed := r.shard.transactions[id].durable, r.replayed(r.log[len(r.log)-1:]).transactions[id].durable
	if !reflect.DeepEqual(live, replayed) {
		t.Fatalf("the state is %+v, and its last record says %+v", live, replayed)
	}
}

func TestEveryTransactionHasOneOutcomeWhateverArrivesLate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := &rivals{
			world: newWorld(t), pending: map[int]attempt{},
			holder: map[Producer]int{}, added: map[Producer][]Partition{}, outcomes: map[Producer]*Markers{},
		}
		r.current = []Producer{r.startAt(rapid.SampledFrom([]int16{1, spentEpoch - 3, spentEpoch - 1}).Draw(t, "epoch")), NoProducer}
		r.holder[r.current[0]] = 0
		writeOne := func(t *rapid.T) {
			if len(r.markers) == 0 {
				t.Skip()
			}
			written := r.markers[0]
			r.markers = r.markers[1:]
			r.step(0, Written{written})
		}
		t.Repeat(map[string]func(*rapid.T){
			"": r.check, "ask": r.ask, "ask more": r.ask, "repeat": r.repeat, "write markers": writeOne,
			"wait": func(*rapid.T) { r.advance(timeout / 2) },
			"reload": func(*rapid.T) {
				for place := range r.pending {
					r.replies[place].Err = kerr.NotCoordinator
				}
				r.reload()
			},
		})
		for range 2 { // Those that waited may begin one more.
			for len(r.markers) > 0 {
				writeOne(t)
				r.check(t)
			}
			r.advance(timeout)
			r.check(t)
		}
		for p := range r.added {
			if r.outcomes[p] == nil {
				t.Fatalf("the transaction of %v never ended", p)
			}
		}
		if len(r.pending) > 0 {
			t.Fatalf("%+v were never answered", r.pending)
		}
	})
}
