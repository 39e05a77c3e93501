// Package auth says who a client is and what it may do. Every decision passes through an [Authorizer], to which ACLs
// mean what they do to Kafka's StandardAuthorizer. Invariants:
//   - A decision takes no lock and allocates nothing, and rests on one image.
//   - Until the node has an image, only super users pass.
package auth

import (
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// Cluster is the name of the only resource whose type is the cluster.
const Cluster = metadata.ClusterResource

// Principal names a client, as Kafka does: "User:alice".
type Principal string

// Name returns the principal without its type.
func (p Principal) Name() string {
	_, name, _ := strings.Cut(string(p), ":")
	return name
}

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
