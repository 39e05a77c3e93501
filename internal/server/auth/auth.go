// Package auth says who a client is and what it may do. Every decision passes through one [Authorizer].
package auth

import (
	"net/netip"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Cluster is the name of the only resource whose type is the cluster.
const Cluster = "kafka-cluster"

// Principal names a client, as Kafka does: "User:alice".
type Principal string

// Anonymous is the principal of a client that has not logged in.
const Anonymous Principal = "User:ANONYMOUS"

// Action is something that a client wants to do.
type Action struct {
	Principal Principal
	Host      netip.Addr
	Operation kmsg.ACLOperation
	Resource  kmsg.ACLResourceType
	Name      string
}

// Authorizer decides whether an action is allowed. It is safe for concurrent use and never waits.
type Authorizer func(Action) bool

// AllowAll is the authorizer of a node that has no access control.
func AllowAll(Action) bool { return true }
