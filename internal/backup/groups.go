package backup

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/klamm-io/klamm/client"
)

const (
	offsetsTopic = "__consumer_offsets"
	// groupsAtOnce is how many groups are read in one request, and written at the same time so that they share syncs.
	groupsAtOnce = 100
	// commitsPerRequest keeps a commit within the size of one batch, even with the longest metadata.
	commitsPerRequest = 200
)

// group has a group's commits, by topic and partition.
type group struct {
	Name     text                       `json:"name"`
	Offsets  map[string]map[int32]int64 `json:"offsets"`
	Metadata map[string]map[int32]text  `json:"metadata,omitempty"`
}

func put[V any](byTopic map[string]map[int32]V, tp client.TopicPartition, value V) {
	if byTopic[tp.Topic] == nil {
		byTopic[tp.Topic] = map[int32]V{}
	}
	byTopic[tp.Topic][tp.Partition] = value
}

func (g group) commits() client.Commits {
	commits := client.Commits{}
	for name, offsets := range g.Offsets {
		for n, offset := range offsets {
			commits[client.TopicPartition{Topic: name, Partition: n}] = client.Commit{Offset: offset, Metadata: string(g.Metadata[name][n])}
		}
	}
	return commits
}

// text is a string that need not be UTF-8, which is all that JSON can hold.
type text string

const encodedPrefix = "base64:"

func (t text) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(t)) && !strings.HasPrefix(string(t), encodedPrefix) {
		return []byte(t), nil
	}
	return base64.StdEncoding.AppendEncode([]byte(encodedPrefix), []byte(t)), nil
}

func (t *text) UnmarshalText(data []byte) (err error) {
	if encoded, ok := strings.CutPrefix(string(data), encodedPrefix); ok {
		data, err = base64.StdEncoding.DecodeString(encoded)
	}
	*t = text(data)
	return err
}

func (b *backup) readGroups(ctx context.Context) error {
	if b.NoGroups {
		return nil
	}
	names, err := b.listGroups(ctx)
	if err != nil {
		return fmt.Errorf("%w\nsee \"klamm cluster status\", or give --no-groups to copy only the topics", err)
	}
	copied := b.manifest.ends()
	for names := range slices.Chunk(names, groupsAtOnce) {
		commits, err := b.Admin.Commits(ctx, names...)
		if err != nil {
			return err
		}
		for _, name := range names {
			g := group{text(name), map[string]map[int32]int64{}, map[string]map[int32]text{}}
			for tp, commit := range commits[name] {
				if _, ok := copied[tp]; !ok {
					continue
				}
				if put(g.Offsets, tp, commit.Offset); commit.Metadata != "" {
					put(g.Metadata, tp, text(commit.Metadata))
				}
			}
			if len(g.Offsets) > 0 {
				b.manifest.Groups = append(b.manifest.Groups, g)
			}
		}
	}
	return nil
}

// listGroups returns every group. Brokers list only those that they coordinate, so the list is believed only if
// every partition of the offsets topic had the same leader throughout.
func (b *backup) listGroups(ctx context.Context) (names []string, _ error) {
	err := persist(ctx, func(ctx context.Context, _ bool) (again bool, _ error) {
		before, err := b.coordinatorEpochs(ctx)
		if err != nil {
			return true, err
		}
		groups, err := b.Admin.ListGroups(ctx)
		if err != nil {
			return ctx.Err() != nil, err
		}
		if after, err := b.coordinatorEpochs(ctx); err != nil || !slices.Equal(before, after) {
			return true, errors.Join(errors.New("the groups' coordinators keep moving"), err)
		}
		for _, g := range groups {
			names = append(names, g.Name)
		}
		return false, nil
	})
	return names, err
}

func (b *backup) coordinatorEpochs(ctx context.Context) (epochs []int32, _ error) {
	info, err := b.Admin.DescribeTopic(ctx, offsetsTopic)
	if errors.Is(err, client.ErrUnknownTopic) || errors.Is(err, client.ErrTopicAuthorization) {
		return nil, nil
	}
	for _, p := range info.Partitions {
		if p.Leader < 0 {
			return nil, fmt.Errorf("the groups of partition %d of %s have no coordinator", p.Partition, offsetsTopic)
		}
		epochs = append(epochs, p.LeaderEpoch)
	}
	return epochs, err
}

func (r *restore) setOffsets(ctx context.Context) error {
	ends := r.manifest.ends()
	var failures []error
	for groups := range slices.Chunk(r.manifest.Groups, groupsAtOnce) {
		names := make([]string, len(groups))
		for i, g := range groups {
			names[i] = string(g.Name)
		}
		present, err := r.Admin.Commits(ctx, names...)
		if err != nil {
			return fmt.Errorf("the records are restored, but not all group offsets: %w", err)
		}
		var calls sync.WaitGroup
		errs := make([]error, len(groups))
		for i, g := range groups {
			calls.Go(func() { errs[i] = r.setGroup(ctx, g, present[names[i]], ends) })
		}
		calls.Wait()
		failures = append(failures, slices.DeleteFunc(errs, func(err error) bool { return err == nil })...)
	}
	if len(failures) > 0 {
		return fmt.Errorf("the records are restored, but not the offsets of %d of the groups: %w", len(failures), failures[0])
	}
	return nil
}

// setGroup gives a group the commits that it lacks.
func (r *restore) setGroup(ctx context.Context, g group, present client.Commits, ends client.Offsets) error {
	commits := g.commits()
	maps.DeleteFunc(commits, func(tp client.TopicPartition, _ client.Commit) bool {
		_, kept := present[tp]
		return kept
	})
	for partitions := range slices.Chunk(slices.SortedFunc(maps.Keys(commits), client.TopicPartition.Compare), commitsPerRequest) {
		some := client.Commits{}
		for _, tp := range partitions {
			// A group may have read into a transaction that was still open.
			some[tp] = client.Commit{Offset: min(commits[tp].Offset, ends[tp]), Metadata: commits[tp].Metadata}
		}
		if err := r.Admin.SetCommits(ctx, string(g.Name), some); err != nil {
			return err
		}
	}
	return nil
}
