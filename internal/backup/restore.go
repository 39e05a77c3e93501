package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client"
)

const (
	// maxNewPartitions is how many partitions a cluster lets one request add.
	maxNewPartitions = 10_000
	minInSync        = "min.insync.replicas"
)

// Restore copies a backup into a klamm cluster, and gives configs to each topic that it creates, over its own.
// A topic that exists keeps its settings, and its partitions must be empty or hold only what the backup does.
// Cluster configs, ACLs, quotas, and groups' offsets and configs, that exist are kept too.
func Restore(ctx context.Context, opts Options, configs map[string]string) (Summary, error) {
	folder, err := os.OpenRoot(opts.Dir)
	if err != nil {
		return Summary{}, err
	}
	defer folder.Close()
	r := &restore{Options: opts, configs: configs, folder: folder, leaders: newLeaders(opts.Admin)}
	if r.manifest, err = readManifest(folder); err != nil {
		return Summary{}, err
	}
	for _, step := range []func(context.Context) error{
		r.choose, r.chooseAccess, r.checkCluster, r.survey, r.checkPartitions, r.setACLs, r.setConfigs, r.createTopics,
		r.copyRecords, r.trim, r.warnOfExpiry, r.setGroups, r.warnOfMissingUsers, r.setQuotas,
	} {
		if err := step(ctx); err != nil {
			return Summary{}, err
		}
	}
	return r.manifest.summary(r.warnings.sorted()), nil
}

// restore is one run of [Restore].
type restore struct {
	Options
	configs  map[string]string
	folder   *os.Root
	leaders  *leaders
	manifest *manifest

	warnings warnings

	missing []*topic
	// starts and ends are those of the partitions that exist already.
	starts, ends client.Offsets
	defaults     map[string]string // The cluster's configs, once they are restored.
}

// choose drops from the manifest what was not asked for.
func (r *restore) choose(context.Context) error {
	if r.NoGroups {
		r.manifest.Groups = nil
	}
	if r.NoRecords {
		r.manifest.dropRecords()
	}
	if len(r.Topics) == 0 {
		return nil
	}
	m, held := r.manifest, namesOf(r.manifest.Topics)
	for _, name := range r.Topics {
		if !slices.Contains(held, name) {
			return fmt.Errorf("the backup has no topic %q", name)
		}
	}
	m.Configs = nil
	m.Topics = slices.DeleteFunc(m.Topics, func(t *topic) bool { return !slices.Contains(r.Topics, t.Name) })
	chosen := m.ends()
	m.Groups = slices.DeleteFunc(m.Groups, func(g group) bool { return !g.keepOnly(chosen) })
	return nil
}

// checkCluster refuses records for Kafka, which would itself do so only once the topics are made, and call them invalid.
func (r *restore) checkCluster(ctx context.Context) error {
	if !slices.ContainsFunc(r.manifest.parts(), func(p part) bool { return p.Bytes > 0 }) {
		return nil
	}
	_, err := r.Admin.Leaderless(ctx) // Only klamm knows this question.
	if errors.Is(err, client.ErrCannotTell) {
		return errors.New("nothing was restored: only klamm can store records at given offsets; --no-records restores the rest")
	}
	return err
}

// survey finds what the cluster has already.
func (r *restore) survey(ctx context.Context) error {
	infos, err := r.Admin.ListTopics(ctx)
	if err != nil {
		return err
	}
	partitions := map[string]int{}
	for _, info := range infos {
		partitions[info.Name] = len(info.Partitions)
	}
	var existing []string
	for _, t := range r.manifest.Topics {
		switch count, exists := partitions[t.Name]; {
		case !exists:
			r.missing = append(r.missing, t)
		case count != len(t.Partitions):
			return fmt.Errorf("topic %q has %d partitions, and %d in the backup; delete it, or leave it out", t.Name, count, len(t.Partitions))
		default:
			existing = append(existing, t.Name)
		}
	}
	if r.starts, err = r.Admin.StartOffsets(ctx, existing...); err == nil {
		r.ends, err = r.Admin.EndOffsets(ctx, existing...)
	}
	return err
}

func (r *restore) checkPartitions(ctx context.Context) error {
	if err := eachPart(ctx, r.manifest.parts(), nil, r.checkPartition); err != nil {
		return fmt.Errorf("nothing was restored: %w", err)
	}
	return nil
}

func (r *restore) setConfigs(ctx context.Context) error {
	present, err := r.Admin.BrokerConfigs(ctx, client.AllBrokers)
	if err != nil {
		return err
	}
	kept := worthKeeping(present)
	r.defaults = map[string]string{}
	maps.Copy(r.defaults, r.manifest.Configs)
	maps.Copy(r.defaults, kept)
	// An earlier run may have set it, and failed before it could warn.
	if r.manifest.Configs[minInSync] == "1" && r.defaults[minInSync] == "1" {
		r.warnings.add(fmt.Sprintf("the backup has set %s=1 for the cluster, as Kafka 4.4 does by itself, so a write may be acknowledged "+
			`with one copy; to undo that, run "klamm config reset --cluster %[1]s"`, minInSync))
	}
	changes := additions(r.manifest.Configs, kept)
	if len(changes) == 0 {
		return nil
	}
	if err := r.Admin.AlterBrokerConfigs(ctx, client.AllBrokers, changes...); err != nil {
		return errRefusedSetting(err)
	}
	return nil
}

// additions sets the saved settings that are not present.
func additions(saved, present map[string]string) (changes []client.ConfigChange) {
	for name, value := range saved {
		if _, kept := present[name]; !kept {
			changes = append(changes, client.SetConfig(name, value))
		}
	}
	return changes
}

func errRefusedSetting(err error) error {
	return fmt.Errorf("%w; to do without a setting, remove it from %s", err, manifestName)
}

func (r *restore) createTopics(ctx context.Context) error {
	cluster, err := r.Admin.DescribeCluster(ctx)
	if err != nil {
		return err
	}
	for topics := r.missing; len(topics) > 0; {
		var specs []client.TopicSpec
		for room := maxNewPartitions; len(topics) > 0 && len(specs) < topicsPerRequest; topics = topics[1:] {
			spec := r.specOf(topics[0], len(cluster.Brokers))
			if room -= spec.Partitions; room < 0 {
				break
			}
			specs = append(specs, spec)
		}
		if err := r.Admin.CreateTopics(ctx, specs...); err != nil {
			return err
		}
	}
	for _, t := range r.missing {
		for count := maxNewPartitions; count < len(t.Partitions); count += maxNewPartitions {
			if err := r.Admin.AddPartitions(ctx, t.Name, min(maxNewPartitions, len(t.Partitions)-count)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *restore) specOf(t *topic, brokers int) client.TopicSpec {
	const usualReplicas = 3
	replicas := t.ReplicationFactor
	if replicas >= r.manifest.Brokers { // It had as many as it could.
		replicas = max(replicas, usualReplicas)
	}
	if replicas > brokers {
		replicas = 0 // The cluster's default, which grows with it.
	}
	configs := map[string]string{}
	for name, value := range t.Inherited {
		if r.defaults[retentionSettings[name].brokerName] != value {
			configs[name] = value
		}
	}
	maps.Copy(configs, t.Configs)
	maps.Copy(configs, r.configs)
	return client.TopicSpec{Name: t.Name, Partitions: min(len(t.Partitions), maxNewPartitions), ReplicationFactor: replicas, Configs: configs}
}

func (r *restore) copyRecords(ctx context.Context) error {
	return eachPart(ctx, r.manifest.parts(), r.Progress, r.copyPartition)
}

// trim gives each partition its start. A topic that is only compacted refuses that, and readers skip the gap.
func (r *restore) trim(ctx context.Context) error {
	starts := client.Offsets{}
	for _, p := range r.manifest.parts() {
		if p.Start > r.starts[p.TopicPartition] {
			starts[p.TopicPartition] = p.Start
		}
	}
	_, err := r.Admin.Trim(ctx, starts)
	if partial, ok := errors.AsType[*client.PartialError[client.TopicPartition]](err); ok {
		maps.DeleteFunc(partial.Failed, func(_ client.TopicPartition, err error) bool { return errors.Is(err, kerr.PolicyViolation) })
		if len(partial.Failed) == 0 {
			return nil
		}
	}
	return err
}
