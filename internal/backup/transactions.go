package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
)

const (
	transactionsTopic = "__transaction_state"
	// cutAttempts is how often a backup looks for a cut that it can vouch for, before it makes do.
	cutAttempts = 5
)

// cut is one attempt to end every partition, and the groups' offsets, between the same whole transactions.
type cut struct {
	*backup
	tails   map[client.TopicPartition]*tail // Those of the offsets topic too.
	offsets []*tail                         // Those of the offsets topic alone.
	// settled has the ends of the offsets topic before the ladder. A later commit outside a transaction is left out,
	// since it may vouch for the results of a transaction that is.
	settled client.Offsets
	doubts  warnings
}

// copyTransactions adds what lies past the stable offsets, which were each read at another moment and are each held
// back by other transactions. It comes after the bulk of the records, so that retention has little time to interfere.
func (b *backup) copyTransactions(ctx context.Context) (err error) {
	switch _, err := b.Admin.DescribeTopic(ctx, transactionsTopic); {
	case errors.Is(err, client.ErrUnknownTopic):
		return nil // The cluster has never had any.
	case err != nil && !errors.Is(err, client.ErrTopicAuthorization):
		return err
	}
	if err := b.folder.Mkdir(tailsFolder, folderMode); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.folder.RemoveAll(tailsFolder)) }()
	for attempt := 1; ; attempt++ {
		c := &cut{backup: b, tails: map[client.TopicPartition]*tail{}}
		if err := c.find(ctx); err != nil {
			return err
		}
		if doubts := c.doubts.sorted(); len(doubts) == 0 || attempt == cutAttempts {
			for _, doubt := range doubts {
				b.warnings.add(doubt)
			}
			return c.make(ctx)
		}
	}
}

// find changes nothing that a later attempt would have to undo.
func (c *cut) find(ctx context.Context) error {
	if err := c.catchUp(ctx, c.manifest.parts()); err != nil {
		return err
	}
	// What the groups commit from these offsets on is in the tails, so it does not matter how much of it they show.
	from, err := c.stableCommits(ctx)
	if err != nil {
		return err
	}
	if err := c.readGroups(ctx); err != nil {
		return err
	}
	topics := namesOf(c.manifest.Topics)
	if len(from) > 0 {
		topics = append(topics, offsetsTopic)
		if c.settled, err = c.Admin.EndOffsets(ctx, offsetsTopic); err != nil {
			return err
		}
	}
	ladder, err := c.climb(ctx, topics)
	if err != nil {
		return err
	}
	for tp, offset := range from {
		c.tails[tp] = newTail(tp, offset, ladder)
		c.offsets = append(c.offsets, c.tails[tp])
	}
	for _, p := range c.manifest.parts() {
		c.tails[p.TopicPartition] = newTail(p.TopicPartition, p.End, ladder)
	}
	if err := eachPart(ctx, slices.Collect(maps.Values(c.tails)), nil, c.readTail); err != nil {
		return err
	}
	pieces := map[client.TopicPartition][]*piece{}
	for tp, t := range c.tails {
		pieces[tp] = t.pieces
	}
	if !chooseTransactions(pieces) {
		c.doubts.add("a producer without transaction version 2 never paused between commits, so the backup may have " +
			"only a part of its last transaction; upgrade its client, or stop it and take another")
	}
	return nil
}

// stableCommits returns the stable offsets of the offsets topic, if the backup is to read that.
func (c *cut) stableCommits(ctx context.Context) (client.Offsets, error) {
	if c.NoGroups {
		return nil, nil
	}
	offsets, err := c.Admin.StableOffsets(ctx, offsetsTopic)
	if errors.Is(err, client.ErrTopicAuthorization) {
		c.warnings.add("the offsets that transactions commit may be older than their records, because " + offsetsTopic + " may not be read")
	} else if !errors.Is(err, client.ErrUnknownTopic) {
		return offsets, err
	}
	return nil, nil
}

// climb returns the ends of the topics' partitions at each rung.
func (c *cut) climb(ctx context.Context, topics []string) (ladder []client.Offsets, _ error) {
	for range rungs {
		if !c.blind {
			if err := awaitCommits(ctx, c.Admin); err != nil && ctx.Err() == nil {
				c.blind = true
				c.warnings.add("the backup may have only a part of the transactions that were being committed: " + err.Error())
			}
		}
		ends, err := c.Admin.EndOffsets(ctx, topics...)
		if err != nil {
			return nil, err
		}
		ladder = append(ladder, ends)
	}
	return ladder, nil
}

func (c *cut) readTail(ctx context.Context, t *tail) error {
	if err := t.read(ctx, c.backup); err != nil {
		return err
	}
	if t.overtaken {
		c.doubts.add(fmt.Sprintf("topic %q loses records as fast as the backup reads them, so the backup may have only a part "+
			"of the last transactions; raise its min.compaction.lag.ms or retention, or stop its producers, and take another", t.Topic))
	}
	if t.Topic != offsetsTopic {
		return nil
	}
	return t.each(c.folder, func(b record.Batch, p *piece) error {
		return eachCommit(c.coder, b, func(_ string, tp client.TopicPartition, commit client.Commit) {
			if p != nil {
				p.reads = append(p.reads, position{tp, commit.Offset})
			}
		})
	})
}

// make adds what is kept of the tails to the backup.
func (c *cut) make(ctx context.Context) error {
	for _, t := range c.offsets {
		if err := c.replayCommits(t); err != nil {
			return err
		}
	}
	var intact, overtaken []part
	for _, p := range c.manifest.parts() {
		if c.tails[p.TopicPartition].overtaken {
			overtaken = append(overtaken, p)
		} else {
			intact = append(intact, p)
		}
	}
	if err := eachPart(ctx, intact, nil, c.appendTail); err != nil {
		return err
	}
	return c.catchUp(ctx, overtaken) // Better a part of a transaction than a key that has lost its value.
}

func (c *cut) replayCommits(t *tail) error {
	return t.eachKept(c.folder, func(b record.Batch) error {
		if !b.IsTransactional() && b.BaseOffset() >= c.settled[t.TopicPartition] {
			return nil
		}
		return eachCommit(c.coder, b, c.groups.commit)
	})
}

func (c *cut) appendTail(_ context.Context, p part) error {
	t := c.tails[p.TopicPartition]
	if t.next == p.End {
		return nil
	}
	p.End = t.next
	return c.appendTo(p, func(file *copier) error { return t.eachKept(c.folder, file.keep) })
}
