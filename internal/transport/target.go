package transport

import "fmt"

// Node is a broker at an address. A bootstrap address has a negative ID.
type Node struct {
	ID      int32
	Address string
}

func (n Node) String() string {
	if n.ID < 0 {
		return "broker at " + n.Address
	}
	return fmt.Sprintf("broker %d at %s", n.ID, n.Address)
}

// Purpose tells apart the connections to one broker. A broker answers a connection's requests in
// order, so a request that it holds, or throttles, would delay all that shared its connection.
type Purpose uint8

// The purposes.
const (
	General Purpose = iota // Metadata, lookups and the rest.
	Produce
	Fetch
	Join // JoinGroup and SyncGroup.
	Heartbeat
	Commit
	Control // What a broker passes on to the controller, and holds while there is none.
)

// held reports whether the broker keeps requests of this purpose waiting as a matter of course.
func (p Purpose) held() bool { return p == Fetch || p == Join }

// Target names a connection. There is at most one for each Target.
type Target struct {
	Node
	Purpose Purpose
}
