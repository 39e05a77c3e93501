package rig

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// Cut stops all traffic between two nodes of a relayed cluster, until Heal.
// Clients still reach both. As when packets are dropped, neither side gets an
// error, and what was sent over a connection that lasts arrives afterwards.
func (c *Cluster) Cut(a, b *Node) {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[[2]*Node{a, b}], n.cut[[2]*Node{b, a}] = true, true
}

// Heal undoes every Cut.
func (c *Cluster) Heal() {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cut)
	n.healed.Broadcast()
}

// network is what the relays of a cluster share.
type network struct {
	cluster    *Cluster
	goroutines sync.WaitGroup

	mu     sync.Mutex
	healed sync.Cond
	cut    map[[2]*Node]bool
}

func newNetwork(c *Cluster) *network {
	n := &network{cluster: c, cut: map[[2]*Node]bool{}}
	n.healed.L = &n.mu
	return n
}

// close follows the end of every node, which ends each connection that no cut holds up.
func (n *network) close() {
	n.cluster.Heal()
	n.goroutines.Wait()
}

// awaitLink returns once the link between two nodes is whole.
func (n *network) awaitLink(a, b *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.cut[[2]*Node{a, b}] {
		n.healed.Wait()
	}
}

// dialer returns the node that opened a connection, or nil if none did. All
// nodes dial from one address, so only the socket's owner tells them apart.
func (n *network) dialer(conn net.Conn) *Node {
	socket, err := dialingSocket(conn)
	if err != nil {
		return nil
	}
	for _, node := range n.cluster.Nodes {
		if node.process.Load() == nil {
			continue
		}
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", node.PID()))
		if slices.ContainsFunc(files, func(file string) bool {
			target, _ := os.Readlink(file)
			return target == socket
		}) {
			return node
		}
	}
	return nil
}

// relay stands in front of one listener of a node.
type relay struct {
	network      *network
	node         *Node
	addr, target string
	listener     net.Listener
}

func (r *relay) listen() error {
	r.stopListening() // The node may have ended by itself.
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", r.addr)
	if err != nil {
		return err
	}
	r.listener = listener
	r.network.goroutines.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.network.goroutines.Go(func() { r.serve(conn) })
		}
	})
	return nil
}

func (r *relay) stopListening() {
	if r.listener != nil {
		_ = r.listener.Close()
	}
}

func (r *relay) serve(in net.Conn) {
	defer in.Close()
	from := r.network.dialer(in)
	if from == nil {
		return // Its dialer has gone already, and nothing may slip past a cut.
	}
	r.network.awaitLink(from, r.node)
	out, err := new(net.Dialer).DialContext(context.Background(), "tcp", r.target)
	if err != nil {
		return
	}
	r.network.goroutines.Go(func() { r.pump(in, out, from) })
	r.pump(out, in, from)
}

// pump copies from src to dst, and closes dst at the end. A cut holds back the end too.
func (r *relay) pump(dst, src net.Conn, from *Node) {
	defer dst.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := src.Read(buf)
		r.network.awaitLink(from, r.node)
		if _, writeErr := dst.Write(buf[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
