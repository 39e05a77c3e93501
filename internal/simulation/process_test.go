package simulation

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
)

// process is one run of a program that uses a client. It has a number that no other has, and a network of its own.
type process struct {
	*workload
	number int
	random *rand.Rand

	mu      sync.Mutex
	offline bool
	conns   []net.Conn
	cue     *cue
}

func (w *workload) newProcess(random *rand.Rand) *process {
	return &process{workload: w, number: w.nextNumber(), random: rand.New(rand.NewPCG(random.Uint64(), 0))}
}

// succession runs one process after another, for as long as the workload goes on.
func (w *workload) succession(random *rand.Rand, run func(*process) error) error {
	for w.pause(random, pace/4) {
		if err := run(w.newProcess(random)); err != nil {
			return err
		}
	}
	return nil
}

var errOffline = errors.New("the network is down")

func (p *process) connection() client.Connection {
	connection := p.workload.connection()
	connection.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := p.Dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.offline {
			return nil, errors.Join(errOffline, conn.Close())
		}
		p.conns = append(p.conns, conn)
		return watchedConn{conn, p}, nil
	}
	return connection
}

// cue is a request at which a process goes offline, a moment that chance alone would seldom hit.
type cue struct {
	request kmsg.Key
	sent    bool // The request gets out, and it is the reply that is lost.
	given   chan struct{}
}

type watchedConn struct {
	net.Conn
	process *process
}

func (c watchedConn) Write(b []byte) (int, error) {
	cue := c.process.takeCue(b)
	if cue == nil {
		return c.Conn.Write(b)
	}
	defer close(cue.given)
	if cue.sent {
		_, _ = c.Conn.Write(b)
	}
	c.process.setOffline(true)
	return 0, errOffline
}

// takeCue returns nil unless the bytes look like the start of the cue's request.
func (p *process) takeCue(b []byte) (taken *cue) {
	const sizeBytes = 4
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cue != nil && len(b) >= sizeBytes+2 && kmsg.Key(binary.BigEndian.Uint16(b[sizeBytes:])) == p.cue.request {
		taken, p.cue = p.cue, nil
	}
	return taken
}

// goOfflineAt waits for one of the requests, but not for long.
func (p *process) goOfflineAt(ctx context.Context, random *rand.Rand, requests []kmsg.Key) {
	c := &cue{choose(random, requests...), random.IntN(2) == 0, make(chan struct{})}
	p.swapCue(c)
	select {
	case <-c.given:
	case <-ctx.Done():
	case <-time.After(2 * pace):
	}
	if p.swapCue(nil) == nil {
		<-c.given
	} else {
		p.setOffline(true)
	}
}

func (p *process) swapCue(c *cue) (old *cue) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old, p.cue = p.cue, c
	return old
}

func (p *process) setOffline(offline bool) {
	p.noteFault("process %d is offline: %t", p.number, offline)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.offline = offline; offline {
		for _, conn := range p.conns {
			_ = conn.Close() // The client may have.
		}
		p.conns = nil
	}
}

type closer interface{ Close(context.Context) error }

// vanish ends a client without a word to any broker.
func (p *process) vanish(c closer) {
	p.setOffline(true)
	ctx, cancel := context.WithCancel(p.waiting)
	cancel()
	_ = c.Close(ctx) // It cannot succeed.
}

// live runs a client for some seconds, in which it may be offline for longer than its timeouts. The client then
// vanishes, or is closed. It goes offline at one of the given requests.
func (p *process) live(c closer, requests []kmsg.Key, run func(context.Context) error) error {
	random := rand.New(rand.NewPCG(p.random.Uint64(), 0)) // The other is run's.
	ctx, stop := context.WithCancel(p.working)
	var fate sync.WaitGroup
	vanishes := random.IntN(3) == 0
	fate.Go(func() {
		defer stop()
		if sleep(ctx, random, pace) && random.IntN(3) > 0 {
			p.goOfflineAt(ctx, random, requests)
			sleep(ctx, random, 2*sessionTimeout)
			p.setOffline(false)
			sleep(ctx, random, pace)
		}
		if vanishes {
			p.goOfflineAt(ctx, random, requests)
		}
	})
	err := run(ctx)
	stop()
	if fate.Wait(); vanishes {
		p.vanish(c)
	} else {
		p.closeClient(c)
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// sleep takes a random time, and reports whether ctx has lasted.
func sleep(ctx context.Context, random *rand.Rand, longest time.Duration) bool {
	select {
	case <-time.After(time.Duration(random.Int64N(int64(longest)))):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// memberConfig is for a member of the group.
func (p *process) memberConfig() client.ConsumerConfig {
	config := client.ConsumerConfig{
		Brokers: p.Addrs(), Connection: p.connection(), Logger: p.Logger().With("process", p.number),
		Group: group, Protocol: choose(p.random, p.protocols...), CommitInterval: client.Off,
		SessionTimeout: sessionTimeout, RebalanceTimeout: sessionTimeout, FetchPartitionBytes: 2000, FetchMaxWait: time.Second,
	}
	if config.Protocol == client.ProtocolClassic {
		config.HeartbeatInterval = heartbeatInterval
	} else {
		config.ServerAssignor = choose(p.random, "", client.AssignUniform, client.AssignRange)
	}
	return config
}
