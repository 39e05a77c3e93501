package controller

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// TopicRef names a topic by its ID or, if that is zero, by its Name.
type TopicRef struct {
	Name string
	ID   [16]byte
}

// Deleted is the outcome for one [TopicRef]. If the topic was found, both its name and its id are filled in.
type Deleted struct {
	TopicRef
	Err error
}

// DeleteTopics deletes each topic that exists and is not internal.
func (c *Controller) DeleteTopics(ctx context.Context, req DeleteTopicsRequest) (DeleteTopicsReply, error) {
	return answer(ctx, c, func(d *draft) (DeleteTopicsReply, error) { return d.deleteTopics(req.Topics), nil })
}

func (d *draft) deleteTopics(topics []TopicRef) DeleteTopicsReply {
	outcomes := make([]Deleted, len(topics))
	for i, ref := range topics {
		outcomes[i] = Deleted{TopicRef: ref}
		if topic, err := ref.Find(d.image); err != nil {
			outcomes[i].Err = err
		} else {
			outcomes[i].TopicRef = TopicRef{Name: topic.Name, ID: topic.ID}
		}
	}
	mentions := countBy(outcomes, func(outcome Deleted) TopicRef { return outcome.TopicRef })
	for i := range outcomes {
		switch outcome := &outcomes[i]; {
		case mentions[outcome.TopicRef] > 1:
			outcome.Err = ErrNamedTwice
		case outcome.Err != nil:
		case metadata.IsInternal(outcome.Name):
			outcome.Err = wire.Errorf(kerr.InvalidTopicException,
				"%s cannot be deleted, because it holds the committed offsets of every group; delete groups instead",
				outcome.Name)
		default:
			d.add(&metadata.RemoveTopicRecord{ID: outcome.ID})
		}
	}
	return DeleteTopicsReply{outcomes}
}

// Find returns the topic, or the error that says it is unknown.
func (ref TopicRef) Find(image *metadata.Image) (*metadata.Topic, error) {
	if ref.ID != [16]byte{} {
		if topic := image.TopicByID(ref.ID); topic != nil {
			return topic, nil
		}
		return nil, wire.Errorf(kerr.UnknownTopicID, "no topic has the id %s", metadata.FormatID(ref.ID))
	}
	if topic := image.Topic(ref.Name); topic != nil {
		return topic, nil
	}
	return nil, wire.Errorf(kerr.UnknownTopicOrPartition, "topic %.300q does not exist", ref.Name)
}
