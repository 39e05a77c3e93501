package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

const processPartitions = 4

// processFate is what one record does to its handler, and what has become of it.
type processFate struct {
	before   *processFate // The previous record with its key.
	takes    time.Duration
	failures int  // Left to come.
	poison   bool // It always fails.

	running  map[*clienttest.Relay]bool // By member.
	tries    int
	finished int
}

// processStory is a group whose members come, go and crash while records keep arriving.
type processStory struct {
	*consumerWorld
	random  *rand.Rand
	crashes bool
	members []processMember
	lastOf  map[string]*processFate

	mu    sync.Mutex
	fates [processPartitions][]*processFate
}

type processMember struct {
	*processing
	relay *clienttest.Relay
}

func TestProcessKeepsOrderAndSkipsNothingThroughRebalancesAndCrashes(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			consumerTest(t, processPartitions, func(t *testing.T, w *consumerWorld) {
				w.CreateTopic("dead", 1, nil)
				s := &processStory{consumerWorld: w, random: rand.New(rand.NewPCG(seed, 0)), crashes: seed%3 > 0, lastOf: map[string]*processFate{}}
				s.join()
				for range 20 {
					s.produce()
					time.Sleep(time.Duration(s.random.IntN(400)) * time.Millisecond)
					s.disturb()
					time.Sleep(time.Duration(s.random.IntN(5000)) * time.Millisecond)
					s.check(false)
				}
				time.Sleep(90 * time.Second)
				s.check(true)
			})
		})
	}
}

func (s *processStory) produce() {
	var records []*kgo.Record
	s.mu.Lock()
	for range 40 {
		r := &kgo.Record{Topic: "t", Partition: s.random.Int32N(processPartitions)}
		fate := &processFate{
			takes: time.Duration(s.random.IntN(600)) * time.Millisecond, failures: max(s.random.IntN(12)-9, 0),
			poison: s.random.IntN(40) == 0, running: map[*clienttest.Relay]bool{},
		}
		if n := s.random.IntN(5); n > 0 {
			r.Key = fmt.Append(nil, r.Partition, n)
			fate.before, s.lastOf[string(r.Key)] = s.lastOf[string(r.Key)], fate
		}
		records, s.fates[r.Partition] = append(records, r), append(s.fates[r.Partition], fate)
	}
	s.mu.Unlock()
	s.write(records...)
}

func (s *processStory) disturb() {
	victim := s.random.IntN(len(s.members))
	m := s.members[victim]
	switch event := s.random.IntN(8); {
	case event < 3 && len(s.members) < 4:
		s.join()
		return
	case event < 5:
		// No commit is taken while the group waits for the plan of a leader that has crashed.
		if err := m.stop(); err != nil && (!s.crashes || !errors.Is(err, client.ErrTimeout)) {
			s.t.Fatal(err)
		}
	case event < 7 && s.crashes:
		m.relay.Intercept(func(c *clienttest.Call) { c.Close() })
		_ = consumerClose(m.consumer, 0)
	case s.crashes:
		s.Crash(s.random.Uint64())
		s.MustBoot()
		return
	default:
		return
	}
	if s.members = slices.Delete(s.members, victim, victim+1); len(s.members) == 0 {
		s.join()
	}
}

func (s *processStory) join() {
	relay := clienttest.NewRelay(s.t, s.Net, nodetest.Addr)
	cfg := client.ConsumerConfig{
		Brokers: []string{relay.Addr}, Connection: client.Connection{Dial: relay.Dial},
		Group: "g", SessionTimeout: 10 * time.Second, CommitInterval: 500 * time.Millisecond, MaxBatchRecords: 1 + s.random.IntN(20),
	}
	if s.random.IntN(3) == 0 {
		cfg.Assignors = []client.Assignor{client.AssignRange}
		if s.crashes { // A broker that restarts remembers only the assignor in use, and refuses a member without it.
			cfg.Assignors = append(cfg.Assignors, client.AssignCooperativeSticky)
		}
	}
	settings := client.ProcessConfig{
		Concurrency: 4 + s.random.IntN(12), BufferBytes: 4000 << s.random.IntN(5), Retries: 2, DeadLetterTopic: "dead", DrainTimeout: time.Minute,
	}
	s.members = append(s.members, processMember{processStart(s.t, s.consumer(cfg), settings, func(ctx context.Context, m client.RawMessage) error {
		return s.handle(ctx, relay, m)
	}), relay})
}

func (s *processStory) handle(ctx context.Context, member *clienttest.Relay, m client.RawMessage) error {
	s.mu.Lock()
	fate := s.fates[m.Partition][m.Offset]
	if b := fate.before; b != nil && (b.running[member] || b.finished == 0 && (!b.poison || b.tries < 3)) {
		s.t.Errorf("partition %d offset %d started before the previous record of its key was finished", m.Partition, m.Offset)
	}
	fate.running[member] = true
	s.mu.Unlock()

	err := processSleep(ctx, fate.takes)

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(fate.running, member)
	switch fate.tries++; {
	case err != nil:
		return err
	case fate.poison:
		panic("poison")
	case fate.failures > 0:
		fate.failures--
		return errProcessBroken
	}
	fate.finished++
	return nil
}

// check compares the group's offsets with what has been finished. Without crashes no record comes twice.
func (s *processStory) check(final bool) {
	committed, err := s.admin.FetchOffsets(s.t.Context(), "g")
	consumerMust(s.t, err)
	dead := map[string]int{}
	for _, r := range s.Records("dead", 0) {
		dead[string(r.Headers[1].Value)+" "+string(r.Headers[2].Value)]++
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for partition, fates := range s.fates {
		at := committed["t"][int32(partition)].At
		if final && at != int64(len(fates)) {
			s.t.Errorf("partition %d is committed at %d of %d", partition, at, len(fates))
		}
		for offset, fate := range fates[:max(at, 0)] {
			if times := fate.finished + dead[strconv.Itoa(partition)+" "+strconv.Itoa(offset)]; times == 0 || times > 1 && !s.crashes {
				s.t.Fatalf("partition %d is committed at %d, and offset %d was finished %d times", partition, at, offset, times)
			}
		}
	}
}
