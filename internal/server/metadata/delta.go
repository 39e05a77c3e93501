package metadata

import (
	"errors"
	"fmt"
	"slices"
)

// ErrConflict means that a record does not fit the image to which it was applied.
var ErrConflict = errors.New("metadata record contradicts those before it")

// Delta says how an image differs from the one before. A name may be in both lists, under two ids,
// so act on Deleted first.
type Delta struct {
	// Changed holds the new value of each topic that was created or altered.
	Changed []*Topic
	// Deleted holds the last value of each topic that is gone.
	Deleted []*Topic
	// BrokerConfigs says that run-time broker settings changed, and with them the defaults of every topic.
	BrokerConfigs bool
	// Brokers says that a broker was registered or removed, or changed its state.
	Brokers bool
}

// Whole returns the delta that leads from nothing to im.
func Whole(im *Image) Delta { return Between(Empty(), im) }

// Between returns a delta that leads from one image to any later one. It counts all that remains as changed.
func Between(before, after *Image) Delta {
	delta := Delta{Changed: slices.Collect(after.Topics()), BrokerConfigs: true, Brokers: true}
	for topic := range before.Topics() {
		if after.TopicByID(topic.ID) == nil {
			delta.Deleted = append(delta.Deleted, topic)
		}
	}
	return delta
}

// Apply returns the image that follows from the records of the log entry at index.
// The new image shares the records' maps and slices, which must not be changed afterwards.
func (im *Image) Apply(index uint64, records ...Record) (*Image, Delta, error) {
	d := draft{Image: im.clone(), isTouched: map[[16]byte]bool{}}
	d.Index = index
	for _, record := range records {
		if err := record.apply(&d); err != nil {
			return nil, Delta{}, fmt.Errorf("%w: %w", ErrConflict, err)
		}
	}
	return d.Image, d.deltaFrom(im), nil
}

// draft is an image that is still being changed, and that nobody else can see.
type draft struct {
	*Image

	touched              [][16]byte // Topic ids, in the order of their first records.
	isTouched            map[[16]byte]bool
	brokerConfigsTouched bool
	ownsACLs             bool // The image has a set of its own, which may be changed.
	brokersTouched       bool
}

func (d *draft) touch(id [16]byte) {
	if !d.isTouched[id] {
		d.isTouched[id] = true
		d.touched = append(d.touched, id)
	}
}

// editTopic returns a shallow copy of a topic, for the caller to change and then put or remove.
func (d *draft) editTopic(id [16]byte) (*Topic, error) {
	topic := d.TopicByID(id)
	if topic == nil {
		return nil, fmt.Errorf("no topic has the id %s", FormatID(id))
	}
	d.touch(id)
	return new(*topic), nil
}

func (d *draft) deltaFrom(before *Image) Delta {
	delta := Delta{BrokerConfigs: d.brokerConfigsTouched, Brokers: d.brokersTouched}
	for _, id := range d.touched {
		if topic := d.TopicByID(id); topic != nil {
			delta.Changed = append(delta.Changed, topic)
		} else if topic := before.TopicByID(id); topic != nil {
			delta.Deleted = append(delta.Deleted, topic)
		}
	}
	return delta
}
