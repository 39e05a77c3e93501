package backup

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
)

// lastOffsetKeyVersion is the highest version of a key in the offsets topic that stands for a committed offset.
const lastOffsetKeyVersion = 1

// eachCommit visits the offsets that a batch of the offsets topic commits. One that it deletes is negative.
func eachCommit(coder *record.Coder, b record.Batch, visit func(group string, tp client.TopicPartition, commit client.Commit)) error {
	for r, err := range coder.Records(b) {
		if err != nil {
			return err
		}
		if len(r.Key) < 2 || binary.BigEndian.Uint16(r.Key) > lastOffsetKeyVersion {
			continue
		}
		key, value := kmsg.OffsetCommitKey{}, kmsg.OffsetCommitValue{Offset: -1}
		if err = key.ReadFrom(r.Key); err == nil && r.Value != nil {
			err = value.ReadFrom(r.Value)
		}
		if err != nil {
			return fmt.Errorf("read the commit at offset %d of %s: %w", r.Offset, offsetsTopic, err)
		}
		visit(key.Group, client.TopicPartition{Topic: key.Topic, Partition: key.Partition}, client.Commit{Offset: value.Offset, Metadata: value.Metadata})
	}
	return nil
}
