package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	offsetsTopic = "__consumer_offsets"
	// groupsAtOnce is how many groups are read in one request, and written at the same time so that they share syncs.
	groupsAtOnce = 100
)

// readGroups reads the offsets of all groups afresh. Those of an open transaction are not among them.
func (b *backup) readGroups(ctx context.Context) error {
	if b.groups = (groupSet{}); b.NoGroups {
		return nil
	}
	listed, err := listAll(ctx, b.Admin, offsetsTopic, b.Admin.ListGroups)
	if err != nil {
		return fmt.Errorf("%w\nsee \"klamm cluster status\", or give --no-groups to copy only the topics", err)
	}
	var committers, sharers []string
	for _, g := range listed {
		if g.Type == client.GroupShare {
			sharers = append(sharers, g.Name)
		} else {
			committers = append(committers, g.Name)
		}
	}
	if err := b.readCommits(ctx, committers); err != nil {
		return err
	}
	return b.readShareOffsets(ctx, sharers)
}

func (b *backup) readCommits(ctx context.Context, names []string) error {
	for names := range slices.Chunk(names, groupsAtOnce) {
		groups, err := b.Admin.Commits(ctx, names...)
		if err != nil {
			return err
		}
		for name, commits := range groups {
			for tp, commit := range commits {
				b.groups.commit(name, tp, commit)
			}
		}
	}
	return nil
}

func (b *backup) readShareOffsets(ctx context.Context, names []string) error {
	for names := range slices.Chunk(names, groupsAtOnce) {
		groups, err := b.Admin.ShareOffsets(ctx, names...)
		if err != nil {
			return err
		}
		for name, offsets := range groups {
			for tp, offset := range offsets {
				b.groups.get(name).ShareOffsets.put(tp, offset.Start)
			}
		}
	}
	return nil
}

// addGroups gives the manifest each group that has a place in its partitions or, if it is of all topics, settings.
func (b *backup) addGroups(ctx context.Context) error {
	if b.NoGroups {
		return nil
	}
	if err := b.readGroupConfigs(ctx); err != nil {
		return err
	}
	copied := b.manifest.ends()
	for _, name := range slices.Sorted(maps.Keys(b.groups)) {
		if g := b.groups[name]; g.keepOnly(copied) || len(g.Configs) > 0 && len(b.Topics) == 0 {
			b.manifest.Groups = append(b.manifest.Groups, *g)
		}
	}
	return nil
}

func (b *backup) readGroupConfigs(ctx context.Context) error {
	names, err := b.configuredGroups(ctx)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		b.warnings.add("the backup lacks the settings of groups, because they may not be listed")
	} else if err != nil {
		return fmt.Errorf("list the groups that have settings: %w", err)
	}
	for names := range slices.Chunk(names, groupsAtOnce) {
		groups, err := b.Admin.GroupConfigs(ctx, names...)
		if err != nil {
			return err
		}
		for name, configs := range groups {
			b.groups.get(name).Configs = ownSettings(configs)
		}
	}
	return nil
}

// ownSettings leaves out a group's defaults, and Kafka's settings for what klamm does not have.
func ownSettings(configs []client.Config) map[string]string {
	return worthKeeping(slices.DeleteFunc(configs, func(c client.Config) bool {
		return c.Source != client.SourceGroup || strings.HasPrefix(c.Name, "streams.") || strings.HasSuffix(c.Name, ".offload.enable")
	}))
}

// configuredGroups returns the names that have settings, whether or not there is such a group. Kafka lists them from 4.1.
func (b *backup) configuredGroups(ctx context.Context) (names []string, _ error) {
	req := &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeGroupConfig)}}
	err := persist(ctx, func(ctx context.Context, _ bool) (again bool, _ error) {
		resp, err := b.Admin.Request(ctx, transport.Request{Request: req, Min: 1})
		if errors.Is(err, client.ErrUnsupportedVersion) {
			return false, nil
		} else if err != nil {
			return true, err
		}
		list := resp.(*kmsg.ListConfigResourcesResponse)
		for _, resource := range list.ConfigResources {
			names = append(names, resource.Name)
		}
		return false, kerr.ErrorForCode(list.ErrorCode)
	})
	return names, err
}
