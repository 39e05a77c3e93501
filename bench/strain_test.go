package main

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

func TestStepShowsLatencyThatRisesAndStays(t *testing.T) {
	const count = 9000
	for name, test := range map[string]struct {
		slow func(i int) bool // Those take 8 seconds, and the rest 2.
		want steadiness
	}{
		"level":                    {func(int) bool { return false }, steadiness{2, 2, 2, 1}},
		"one stall":                {func(i int) bool { return i == count-5 }, steadiness{2, 2, 8, 1}},
		"stalls throughout":        {func(i int) bool { return i%100 < 2 }, steadiness{2, 8, 8, 1}},
		"a step":                   {func(i int) bool { return i > count*0.6 }, steadiness{2, 8, 8, 4}},
		"a step near the end":      {func(i int) bool { return i > count*0.995 }, steadiness{2, 2, 8, 4}},
		"a step in the tail alone": {func(i int) bool { return i > count/3 && i%100 < 2 }, steadiness{2, 8, 8, 4}},
		"a slow start":             {func(i int) bool { return i < count/10 }, steadiness{2, 8, 8, 0.25}},
	} {
		seconds := slices.Repeat([]float64{2}, count)
		for i := range seconds {
			if test.slow(i) {
				seconds[i] = 8
			}
		}
		if got := steadinessOf(seconds); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

// With one request in flight, a load that counted from the send would see one slow request, and the rest fast.
func TestStallIsChargedForEveryRequestThatItHoldsBack(t *testing.T) {
	const held = 20
	ours, theirs := net.Pipe()
	batch, err := small.newBatch()
	if err != nil {
		t.Fatal(err)
	}
	batch.SetProducer(1, 0, 0)
	p := &producer{
		conn: newConn(t.Context(), ours), shape: small, sequencer: newSequencer(batch),
		requests: []encodedProduce{encodeProduce("t", span(0, 1), batch)},
	}
	s := newSchedule([]*producer{p}, float64(small.recordBytes)*1000, 1)
	var m meter
	var group errgroup.Group
	for _, work := range s.workers() {
		group.Go(func() error { return work(&m) })
	}
	go acknowledgeAll(theirs, len(p.requests[0].frame), func() {
		for m.running() && len(s.producers[0].owed) < held {
			time.Sleep(s.interval)
		}
		m.stopping.Store(true)
	})
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	seconds := s.latencies()
	if len(seconds) <= held || p.acknowledged != int64(len(seconds)) {
		t.Fatalf("%d latencies for %d records, want over %d of each", len(seconds), p.acknowledged, held)
	}
	for i, got := range seconds {
		if least := (time.Duration(held-i) * s.interval).Seconds(); got < least {
			t.Errorf("request %d took %v s, but the first reply came %v s after it was due", i, got, least)
		}
	}
}

// acknowledgeAll answers Produce requests of one partition, and calls beforeReply before each.
func acknowledgeAll(socket net.Conn, requestBytes int, beforeReply func()) {
	resp := kmsg.ProduceResponse{Version: versions[kmsg.Produce], Topics: []kmsg.ProduceResponseTopic{{
		Partitions: make([]kmsg.ProduceResponseTopicPartition, 1),
	}}}
	reply, request := resp.AppendTo(make([]byte, 8)), make([]byte, requestBytes)
	binary.BigEndian.PutUint32(reply, uint32(len(reply)-4))
	for {
		if _, err := io.ReadFull(socket, request); err != nil {
			return
		}
		beforeReply()
		copy(reply[4:8], request[correlationIDAt:])
		_, _ = socket.Write(reply) // The next read fails too.
	}
}
