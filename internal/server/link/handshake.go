package link

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

const (
	// APIKey is the key of the request that begins a link. It is never advertised.
	APIKey = 32000
	// MaxHelloBytes bounds that request, and its reply.
	MaxHelloBytes = 2048

	version          = 0
	headerBytes      = 4 // The key and the version.
	handshakeTimeout = 10 * time.Second
)

// hello follows the key and the version in the first request. It and the answer are JSON, so that a later release
// can add to them.
type hello struct {
	Purpose Purpose
	From    Identity
}

// answer accepts a link if it has neither a Refusal nor a NotNow.
type answer struct {
	From    Identity
	Refusal *Refusal `json:",omitempty"`
	NotNow  string   `json:",omitempty"`
}

func (h hello) encode() []byte {
	body, _ := json.Marshal(h) // Plain data cannot fail.
	return append(binary.BigEndian.AppendUint32(nil, APIKey<<16|version), body...)
}

func parseHello(request []byte) (h hello, err error) {
	if len(request) < headerBytes || binary.BigEndian.Uint32(request) != APIKey<<16|version {
		return h, errors.New("it does not know this kind of link; run releases that are at most one apart")
	}
	if err := json.Unmarshal(request[headerBytes:], &h); err != nil {
		return h, fmt.Errorf("it cannot read the request for a link: %w", err)
	}
	return h, nil
}

// Cause is the kind of a [Refusal].
type Cause uint8

// The causes of refusals.
const (
	NotAllowed   Cause = iota + 1 // Not from that address, on that listener, or in that form.
	OtherCluster                  // The two nodes have different cluster ids.
	OlderLineage                  // The cluster was rebuilt without the node that dialed.
	NewerLineage                  // The cluster was rebuilt without the node that answered.
)

// Refusal is the error for a link that the other node will not accept, however often it is asked.
type Refusal struct { //nolint:errname // It is also a part of the answer that travels.
	Cause Cause
	// Reason is the other node's own account, with the remedy.
	Reason string
	// Address and Peer are where the other node was dialed, and who it is.
	Address string   `json:"-"`
	Peer    Identity `json:"-"`
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("node %d at %s refused the link: %s", r.Peer.NodeID, r.Address, r.Reason)
}

// mismatch returns why two nodes that each have a cluster do not belong together, or nil.
func mismatch(self, from Identity) *Refusal {
	const rebuilt = "the cluster was rebuilt by `klamm cluster recover` without node %d; " +
		"move that node's data folder aside, and have it join again"
	switch {
	case self.ClusterID != from.ClusterID:
		return &Refusal{Cause: OtherCluster, Reason: fmt.Sprintf(
			"it belongs to cluster %q, and the caller's data folder to cluster %q; "+
				"check the address, or give the caller an empty data folder", self.ClusterID, from.ClusterID)}
	case from.Lineage < self.Lineage:
		return &Refusal{Cause: OlderLineage, Reason: fmt.Sprintf(rebuilt, from.NodeID)}
	case from.Lineage > self.Lineage:
		return &Refusal{Cause: NewerLineage, Reason: fmt.Sprintf(rebuilt, self.NodeID)}
	}
	return nil
}
