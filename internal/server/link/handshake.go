package link

import (
	"bytes"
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
	// maxProofBytes bounds all that a caller sends to prove the secret, which takes a quarter of it. By itself,
	// TLS would hold 256 KiB of certificates for each.
	maxProofBytes = 16 << 10

	handshakeTimeout = 10 * time.Second
)

// The versions of that request. A knock has no body, and asks to prove the cluster's secret. An empty answer lets
// it, and TLS and then a hello follow.
const (
	helloVersion = iota
	knockVersion
)

func header(version uint32) []byte { return binary.BigEndian.AppendUint32(nil, APIKey<<16|version) }

// hello follows the key and the version in the first request. It and the answer are JSON, so that a later release
// can add to them.
type hello struct {
	Purpose Purpose
	From    Identity
}

// answer accepts a link if it has neither a Refusal nor a NotNow, and only then says who it is from.
type answer struct {
	From    Identity `json:",omitzero"`
	Refusal *Refusal `json:",omitempty"`
	NotNow  string   `json:",omitempty"`
}

func (h hello) encode() []byte {
	body, _ := json.Marshal(h) // Plain data cannot fail.
	return append(header(helloVersion), body...)
}

func parseHello(request []byte) (h hello, err error) {
	body, ok := bytes.CutPrefix(request, header(helloVersion))
	if !ok {
		return h, errors.New("it does not know this kind of link; run releases that are at most one apart")
	}
	if err := json.Unmarshal(body, &h); err != nil {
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
	Unproven                      // One node does not take the other for a node: its secret, certificate, login or rights fall short.
)

// Refusal is the error for a link that the other node will not accept, however often it is asked.
type Refusal struct { //nolint:errname // It is also a part of the answer that travels.
	Cause Cause
	// Reason has the remedy. In it, "it" is the node that was dialed.
	Reason string
	// Address is where the other node was dialed.
	Address string `json:"-"`
}

// distrust returns a refusal whose cause is [Unproven].
func distrust(format string, args ...any) error {
	return &Refusal{Cause: Unproven, Reason: fmt.Sprintf(format, args...)}
}

func (r *Refusal) Error() string {
	if r.Address == "" { // It is this node's own.
		return r.Reason
	}
	return fmt.Sprintf("the link to the node at %s was refused: %s", r.Address, r.Reason)
}

// checkBelonging returns why a node and its caller do not belong together, or nil.
func checkBelonging(self Identity, h hello) error {
	const rebuilt = "the cluster was rebuilt by `klamm cluster recover` without node %d; " +
		"move that node's data folder aside, and have it join again"
	switch from := h.From; {
	case from.ClusterID == "" && h.Purpose != Join:
		return errors.New("the caller belongs to no cluster, and must join one first")
	case from.ClusterID == "" || self.ClusterID == "":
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
