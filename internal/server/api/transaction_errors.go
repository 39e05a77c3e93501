package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// knownToProducer is knownTo for the codes that transactions have gained over time.
func knownToProducer(h wire.RequestHeader, code int16) int16 {
	key := kmsg.Key(h.Key)
	switch code {
	case kerr.ProducerFenced.Code: // KIP-588.
		if key == kmsg.Produce || key == kmsg.TxnOffsetCommit || h.Version < 2 || key == kmsg.InitProducerID && h.Version < 4 {
			return kerr.InvalidProducerEpoch.Code
		}
	case kerr.TransactionAbortable.Code: // KIP-890.
		if key == kmsg.Produce && h.Version < 11 || key == kmsg.TxnOffsetCommit && h.Version < 4 {
			return kerr.InvalidTxnState.Code
		}
	case kerr.GroupIDNotFound.Code, kerr.StaleMemberEpoch.Code:
		if key == kmsg.TxnOffsetCommit && h.Version < firstTxnOffsetCommitByTopicID {
			return kerr.IllegalGeneration.Code
		}
	}
	return code
}
