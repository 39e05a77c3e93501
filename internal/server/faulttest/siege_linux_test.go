//go:build !race

package faulttest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// siege is a real broker under hostile load, and a neighbour that must go on working.
type siege struct {
	t         *testing.T
	broker    *rig.Broker
	neighbour *kgo.Client
	slowest   time.Duration // Of the neighbour's round trips.
}

// startSiege gives the target topic so many partitions.
func startSiege(t *testing.T, partitions int32, opts rig.Options) *siege {
	t.Parallel()
	broker := startBrokerWith(t, opts)
	neighbour, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr), kgo.RequestTimeoutOverhead(patience), kgo.ProducerLinger(0),
		kgo.DefaultProduceTopic("neighbour"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(neighbour.Close)
	for name, partitions := range map[string]int32{"neighbour": 1, targetTopic: partitions} {
		if _, err := kadm.NewClient(neighbour).CreateTopic(t.Context(), partitions, 1, nil, name); err != nil {
			t.Fatal(err)
		}
	}
	neighbour.AddConsumeTopics("neighbour")
	return &siege{t: t, broker: broker, neighbour: neighbour}
}

func (s *siege) dial() net.Conn { return s.dialTo(s.broker.Addr) }

// dialTo comes from another loopback address than the neighbour.
func (s *siege) dialTo(addr string) net.Conn {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", addr)
	if err != nil {
		s.t.Fatal(err)
	}
	tcp := conn.(*net.TCPConn)
	// With no lingering, the ports are free at once.
	if err := errors.Join(tcp.SetLinger(0), tcp.SetReadBuffer(16<<10), tcp.SetDeadline(time.Now().Add(patience))); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	return tcp
}

// exchange makes a request of any API but ApiVersions, whose reply has another header.
func exchange[R kmsg.Response](conn net.Conn, req kmsg.Request) (R, error) {
	resp, headerBytes := req.ResponseKind(), 4
	if req.IsFlexible() {
		headerBytes++
	}
	_ = conn.SetDeadline(time.Now().Add(patience)) // A failure shows in the write.
	_, writeErr := conn.Write(frameOf(req))
	var size uint32
	if err := errors.Join(writeErr, binary.Read(conn, binary.BigEndian, &size)); err != nil {
		return resp.(R), err
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(conn, body); err != nil {
		return resp.(R), err
	}
	return resp.(R), resp.ReadFrom(body[headerBytes:])
}

// flood has many new connections send the same bytes at once. It returns when all but some have had a byte of
// a reply or have been closed. They stay open, and the rest is not read.
func (s *siege) flood(connections, allBut int, data []byte) {
	s.floodAt(s.broker.Addr, connections, allBut, data)
}

// floodAt also returns how many were closed.
func (s *siege) floodAt(addr string, connections, allBut int, data []byte) (closed int) {
	var senders sync.WaitGroup
	s.t.Cleanup(senders.Wait)
	outcomes := make(chan error, connections)
	for range connections {
		conn := s.dialTo(addr)
		senders.Go(func() {
			_, _ = conn.Write(data) // It may be cut off.
			_, err := conn.Read(make([]byte, 1))
			outcomes <- err
		})
	}
	for range connections - allBut {
		if err := <-outcomes; errors.Is(err, os.ErrDeadlineExceeded) {
			s.t.Fatal("a request was neither answered nor closed")
		} else if err != nil {
			closed++
		}
	}
	return closed
}

var errNeverRefused = errors.New("no request was refused")

// press has each of some connections make numbered requests until one fails, or there have been so many in all.
// It returns the first failure.
func (s *siege) press(connections, most int, request func(conn net.Conn, n int) error) error {
	var (
		senders sync.WaitGroup
		count   atomic.Int64
	)
	failures := make(chan error, connections+1)
	for range connections {
		conn := s.dial()
		senders.Go(func() {
			for n := int(count.Add(1)); n <= most; n = int(count.Add(1)) {
				began := time.Now()
				if err := request(conn, n); err != nil {
					failures <- fmt.Errorf("request %d, after %v: %w", n, time.Since(began), err)
					return
				}
			}
		})
	}
	senders.Wait()
	failures <- errNeverRefused
	return <-failures
}

// roundTrip has the neighbour write a record, and read it back.
func (s *siege) roundTrip(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	began, sent, written := time.Now(), &kgo.Record{Value: make([]byte, 100<<10)}, make(chan error, 2)
	defer context.AfterFunc(ctx, func() { written <- ctx.Err() })() // A record that is in flight outlasts its context.
	s.neighbour.Produce(ctx, sent, func(_ *kgo.Record, err error) { written <- err })
	if err := <-written; err != nil {
		return fmt.Errorf("the neighbour cannot write: %w", err)
	}
	for read := int64(-1); read < sent.Offset; {
		fetches := s.neighbour.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("the neighbour cannot read: %w", err)
		}
		fetches.EachRecord(func(r *kgo.Record) { read = r.Offset })
	}
	s.slowest = max(s.slowest, time.Since(began))
	return nil
}

// withstand keeps the neighbour at work throughout an assault, and then checks.
func (s *siege) withstand(limitMiB int, assault func()) {
	s.t.Helper()
	over, failure := make(chan struct{}), make(chan error, 1)
	go func() {
		err := s.roundTrip(s.t.Context())
		for ; err == nil; err = s.roundTrip(s.t.Context()) {
			select {
			case <-over:
				failure <- nil
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
		failure <- err
	}()
	assault()
	close(over)
	if err := <-failure; err != nil {
		s.t.Error(err)
	}
	s.check(limitMiB)
}

// check fails the test unless the neighbour can write and read, and the broker has always been within a limit.
func (s *siege) check(limitMiB int) {
	s.t.Helper()
	if err := errors.Join(s.roundTrip(s.t.Context()), s.checkMemory(limitMiB)); err != nil {
		s.t.Error(err)
	}
}

func (s *siege) checkMemory(limitMiB int) error {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.broker.PID()))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	if _, scanErr := fmt.Sscan(peak, &kib); err != nil || scanErr != nil {
		return fmt.Errorf("read the broker's peak memory: %w", errors.Join(err, scanErr))
	}
	s.t.Logf("the broker's resident memory peaked at %d MiB, and the neighbour's slowest round trip took %v", kib>>10, s.slowest)
	if kib>>10 > limitMiB {
		return fmt.Errorf("the broker's memory is over the limit of %d MiB", limitMiB)
	}
	return nil
}

func TestSiegeNoticesWhatItLooksFor(t *testing.T) {
	s := startSiege(t, 1, rig.Options{})
	if err := s.press(1, 20, inventProducer(1)); !errors.Is(err, errNeverRefused) {
		t.Errorf("a load within the limits got %v", err)
	}
	if s.checkMemory(1) == nil {
		t.Error("the broker seems to fit in 1 MiB")
	}
	s.broker.Kill()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if s.roundTrip(ctx) == nil {
		t.Error("the neighbour seems to be served by a broker that is dead")
	}
}
