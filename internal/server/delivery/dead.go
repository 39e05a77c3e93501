package delivery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
)

const (
	deadLettersKey = "errors.deadletterqueue.group.enable"
	lettersTimeout = 30 * time.Second
)

// letters is a batch on its way to the leader of a dead-letter partition.
type letters struct {
	To    share.PartitionID
	Batch record.Batch
}

// findDead notes the records of a committed state that wait for their letters. Before the commit, a letter
// could be followed by another delivery.
func (p *partition) findDead(state share.State) {
	var dead []share.Run
	for _, r := range state.Runs {
		if r.Dead() {
			dead = append(dead, r)
		}
	}
	if dead != nil {
		p.group.dead[p] = dead
	}
}

// bury writes dead letters and archives their records, until none is left.
func (g *group) bury() {
	var pause time.Duration
	for {
		dead, settings, wanted := g.beginBurial()
		if len(dead) == 0 {
			return
		}
		var failure error
		for p, runs := range dead {
			var err error
			if wanted {
				runs, err = g.sendLetters(p, runs, &settings)
			}
			if g.endBurial(p, runs, err); err != nil {
				failure = err
			}
		}
		if failure == nil {
			pause = 0
			continue
		}
		if pause = longer(pause); pause == maxPause {
			g.warn("a share group's dead letters cannot be written, so their records count against its locks; trying again", failure)
		}
		notify.Sleep(g.manager.ctx, pause) // The loop ends if the manager has closed.
	}
}

// beginBurial returns no runs if the goroutine is to end. Letters are not wanted if the group no longer has a topic for them.
func (g *group) beginBurial() (dead map[*partition][]share.Run, settings config.Group, wanted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.burying = len(g.dead) > 0 && g.manager.ctx.Err() == nil; !g.burying {
		return nil, settings, false
	}
	g.configure()
	return maps.Clone(g.dead), g.settings, g.rules.DeadLetters
}

func (g *group) endBurial(p *partition, buried []share.Run, failure error) {
	g.mu.Lock()
	defer g.unlock()
	switch {
	case p.dropped != nil:
	case failure != nil:
		p.ask() // So that the tries end if the state is deleted.
	default:
		p.records.Archive(buried)
		p.archived = p.records.Changes()
		delete(g.dead, p) // The save that follows finds any that are left.
		p.changed()
	}
}

// sendLetters writes one batch of letters, and returns the first part of dead, which they cover.
func (g *group) sendLetters(p *partition, dead []share.Run, settings *config.Group) ([]share.Run, error) {
	m := g.manager
	ctx, cancel := context.WithTimeout(m.ctx, lettersTimeout)
	defer cancel()
	topic, err := m.deadLetterTopic(ctx, settings.DeadLetterTopic)
	if err != nil {
		return nil, err
	}
	image := m.opts.Replicas.Image()
	from, to := image.TopicByID(p.id.Topic), image.TopicByID(topic.ID)
	if from == nil || to == nil {
		return nil, kerr.UnknownTopicID
	}
	w := newLetterWriter(g.id, from.Name, p.id.Partition, dead, int(min(topic.Config.MaxMessageBytes, topic.Config.SegmentBytes)))
	if err := w.write(p.source, m.opts.Coder, settings.DeadLetterCopyRecord); err != nil {
		return nil, fmt.Errorf("read topic %q partition %d: %w", from.Name, p.id.Partition, err)
	}
	n := p.id.Partition % int32(len(to.Partitions))
	batch := letters{To: share.PartitionID{Topic: to.ID, Partition: n}, Batch: w.builder.Build()}
	if _, err := m.appendLetters.Call(ctx, to.Partitions[n].Leader, batch); err != nil {
		return nil, fmt.Errorf("write to topic %q partition %d: %w", to.Name, n, err)
	}
	return w.covered(), nil
}

// deadLetterTopic returns the topic, if a group may write to it. The rules keep whoever can configure
// a group from writing to any topic at all.
func (m *Manager) deadLetterTopic(ctx context.Context, name string) (*replica.Topic, error) {
	cfg := &m.opts.Config.ShareGroups
	if !strings.HasPrefix(name, cfg.DeadLetterPrefix) {
		return nil, fmt.Errorf("the name of topic %q does not begin with %q; change %s or errors.deadletterqueue.topic.name.prefix",
			name, cfg.DeadLetterPrefix, config.DeadLetterTopicKey)
	}
	if cfg.AutoCreateDeadLetter && m.opts.Replicas.Topic(name) == nil {
		err := m.opts.CreateTopic(ctx, controller.NewTopic{
			Name: name, Partitions: controller.Default, ReplicationFactor: controller.Default,
			Configs: map[string]string{deadLettersKey: "true"},
		})
		if err != nil {
			return nil, fmt.Errorf("create topic %q: %w", name, err)
		}
	}
	topic := m.opts.Replicas.Topic(name)
	switch {
	case topic == nil:
		return nil, fmt.Errorf("topic %q does not exist; create it with %s=true", name, deadLettersKey)
	case !topic.Config.DeadLetters:
		return nil, fmt.Errorf("topic %q does not take dead letters; set its %s", name, deadLettersKey)
	}
	return topic, nil
}

// serveLetters appends a batch as a producer with acks=all would.
func (m *Manager) serveLetters(ctx context.Context, in letters) (none struct{}, err error) {
	topic := m.opts.Replicas.TopicByID(in.To.Topic)
	if topic == nil {
		return none, kerr.UnknownTopicID
	}
	partition, err := topic.Partition(in.To.Partition)
	if err != nil {
		return none, err
	}
	batch, err := m.opts.Coder.Validate(in.Batch, &topic.Rules, time.Now().UnixMilli())
	if err != nil {
		return none, err
	}
	_, ack, err := partition.Produce(batch, replica.AcksAll)
	for wake := make(chan struct{}, 1); ctx.Err() == nil && !ack.Ready(wake); {
		select {
		case <-wake:
		case <-ctx.Done():
		}
	}
	return none, errors.Join(err, ack.Finish())
}
