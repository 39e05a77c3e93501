package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/klamm-io/klamm/client"
)

// commitsPerRequest keeps a commit within the size of one batch, even with the longest metadata.
const commitsPerRequest = 200

// setGroups gives each group the offsets and settings that it lacks.
func (r *restore) setGroups(ctx context.Context) error {
	ends := r.manifest.ends()
	var failures []error
	for groups := range slices.Chunk(r.manifest.Groups, groupsAtOnce) {
		var calls sync.WaitGroup
		errs := make([]error, len(groups))
		for i, g := range groups {
			calls.Go(func() {
				errs[i] = cmp.Or(r.setCommits(ctx, g, ends), r.setShareOffsets(ctx, g, ends), r.setGroupConfigs(ctx, g))
			})
		}
		calls.Wait()
		failures = append(failures, slices.DeleteFunc(errs, func(err error) bool { return err == nil })...)
		if ctx.Err() != nil {
			break
		}
	}
	if len(failures) > 0 {
		return fmt.Errorf("the records are restored, but not all of %d of the groups: %w", len(failures), failures[0])
	}
	return context.Cause(ctx)
}

// lacking returns the saved offsets of partitions that are not present. A group may have read past the backup's ends.
func lacking[V any](saved byPartition[int64], present map[client.TopicPartition]V, ends client.Offsets) client.Offsets {
	offsets := client.Offsets{}
	for tp, offset := range saved.all() {
		if _, kept := present[tp]; !kept {
			offsets[tp] = min(offset, ends[tp])
		}
	}
	return offsets
}

func (r *restore) setCommits(ctx context.Context, g group, ends client.Offsets) error {
	if len(g.Offsets) == 0 {
		return nil
	}
	name := string(g.Name)
	present, err := r.Admin.Commits(ctx, name)
	if err != nil {
		return err
	}
	offsets := lacking(g.Offsets, present[name], ends)
	for partitions := range slices.Chunk(offsets.Partitions(), commitsPerRequest) {
		some := client.Commits{}
		for _, tp := range partitions {
			some[tp] = client.Commit{Offset: offsets[tp], Metadata: string(g.Metadata[tp.Topic][tp.Partition])}
		}
		if err := r.Admin.SetCommits(ctx, name, some); err != nil {
			return err
		}
	}
	return nil
}

func (r *restore) setShareOffsets(ctx context.Context, g group, ends client.Offsets) error {
	if len(g.ShareOffsets) == 0 {
		return nil
	}
	name := string(g.Name)
	present, err := r.Admin.ShareOffsets(ctx, name)
	if offsets := lacking(g.ShareOffsets, present[name], ends); err == nil && len(offsets) > 0 {
		return r.Admin.SetShareOffsets(ctx, name, offsets)
	}
	return err
}

func (r *restore) setGroupConfigs(ctx context.Context, g group) error {
	if len(g.Configs) == 0 {
		return nil
	}
	name := string(g.Name)
	present, err := r.Admin.GroupConfigs(ctx, name)
	changes := additions(g.Configs, ownSettings(present[name]))
	if err != nil || len(changes) == 0 {
		return err
	}
	if err := r.Admin.AlterGroupConfigs(ctx, name, changes...); err != nil {
		return errRefusedSetting(err)
	}
	return nil
}
