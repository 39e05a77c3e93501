package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
)

// Write backs a cluster up into a folder that is new or empty. The backup has every record that was committed when
// it began. Each partition is whole up to some offset, but for transactions that are left out whole. A backup that fails leaves the folder empty.
func Write(ctx context.Context, opts Options) (Summary, error) {
	folder, err := makeFolder(opts.Dir)
	if err != nil {
		return Summary{}, err
	}
	defer folder.Close()
	if err := folder.Mkdir(topicsFolder, folderMode); err != nil { // Of two backups into one folder, only one gets past this.
		return Summary{}, err
	}
	b := &backup{Options: opts, folder: folder, leaders: newLeaders(opts.Admin), coder: record.NewCoder(), groups: groupSet{}}
	steps := []func(context.Context) error{b.checkContact, b.listTopics, b.readConfigs, b.readACLs, b.readQuotas, b.readUsers, b.makeTopicFolders}
	if !opts.NoRecords {
		// Groups come before the bounds of partitions, so that what they have read is within those.
		steps = append(steps, b.readGroups, b.readBounds, b.copyRecords, b.copyTransactions, b.sealFiles)
	}
	for _, step := range append(steps, b.addGroups, b.checkTopics, b.writeManifest) {
		if err := step(ctx); err != nil {
			return Summary{}, errors.Join(err, folder.RemoveAll(manifestName), folder.RemoveAll(topicsFolder))
		}
	}
	return b.manifest.summary(b.warnings.sorted()), nil
}

// backup is one run of [Write].
type backup struct {
	Options
	folder   *os.Root
	leaders  *leaders
	manifest manifest
	coder    *record.Coder
	warnings warnings
	ids      map[string]client.TopicID
	groups   groupSet
	blind    bool // The commits that are under way cannot be waited for.
}

func makeFolder(dir string) (*os.Root, error) {
	if err := os.MkdirAll(dir, folderMode); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() != "lost+found" }) {
		return nil, fmt.Errorf("%q is not empty; a backup needs a folder of its own", dir)
	}
	_ = os.Chmod(dir, folderMode) // It may be a volume that is another's. What goes into it is private all the same.
	return os.OpenRoot(dir)
}

// checkContact warns of brokers that are cut off from the controller, and so may tell of topics as they once were.
// One that the client cannot ask, because it knows it to be fenced, will not be asked anything else either.
// It is no failure, since a cluster that has lost its majority is worth saving too.
func (b *backup) checkContact(ctx context.Context) error {
	brokers, err := b.Admin.ListBrokers(ctx)
	if err != nil && !errors.Is(err, client.ErrUnsupportedVersion) {
		return err
	}
	const wait = 2 * time.Second
	brief, cancel := context.WithTimeout(ctx, 2*wait)
	defer cancel()
	var calls sync.WaitGroup
	for _, broker := range brokers {
		calls.Go(func() {
			// This is a question that only the controller can answer, about no topic.
			req := &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: int32(wait.Milliseconds()), Topics: []kmsg.ListPartitionReassignmentsRequestTopic{}}
			resp, err := b.Admin.RequestBroker(brief, broker.ID, req)
			if err == nil && resp.(*kmsg.ListPartitionReassignmentsResponse).ErrorCode == kerr.RequestTimedOut.Code {
				b.warnings.add(fmt.Sprintf("broker %d cannot reach the controller, so the backup may lack the latest records and topics; "+
					`see "klamm cluster status"`, broker.ID))
			}
		})
	}
	calls.Wait()
	return context.Cause(ctx)
}

func (b *backup) describeTopics(ctx context.Context) ([]client.TopicInfo, error) {
	if len(b.Topics) > 0 {
		return b.Admin.DescribeTopics(ctx, b.Topics...)
	}
	return b.Admin.ListTopics(ctx)
}

func (b *backup) listTopics(ctx context.Context) error {
	cluster, err := b.Admin.DescribeCluster(ctx)
	if err != nil {
		return err
	}
	b.manifest = manifest{Version: formatVersion, ClusterID: cluster.ID, Time: time.Now().UTC(), Brokers: len(cluster.Brokers)}
	infos, err := b.describeTopics(ctx)
	if err != nil {
		return err
	}
	b.ids = map[string]client.TopicID{}
	for _, info := range infos {
		if info.Internal && len(b.Topics) > 0 {
			return fmt.Errorf("%q is the cluster's own; group offsets are copied with the topics that they are for", info.Name)
		}
		if info.Internal {
			continue
		}
		t := &topic{Name: info.Name, Partitions: make([]partition, len(info.Partitions))}
		for n, p := range info.Partitions {
			if n == 0 || len(p.Replicas) < t.ReplicationFactor { // One that is being moved has more.
				t.ReplicationFactor = len(p.Replicas)
			}
		}
		b.manifest.Topics, b.ids[t.Name] = append(b.manifest.Topics, t), info.ID
	}
	return nil
}

func (b *backup) readConfigs(ctx context.Context) error {
	for topics := range slices.Chunk(b.manifest.Topics, topicsPerRequest) {
		configs, err := b.Admin.TopicConfigs(ctx, namesOf(topics)...)
		if err != nil {
			return err
		}
		for _, t := range topics {
			t.Inherited = inheritedRetention(configs[t.Name])
			t.Configs = worthKeeping(slices.DeleteFunc(configs[t.Name], func(c client.Config) bool { return c.Source != client.SourceTopic }))
		}
	}
	if len(b.Topics) > 0 {
		return nil
	}
	defaults, err := b.Admin.BrokerConfigs(ctx, client.AllBrokers)
	if errors.Is(err, client.ErrClusterAuthorization) {
		b.warnings.add("the backup lacks the brokers' run-time defaults, which need DescribeConfigs on the cluster")
		return nil
	}
	b.manifest.Configs = worthKeeping(defaults)
	return err
}

// worthKeeping leaves out secrets, which a cluster does not reveal, and the throttles of a move that is under way.
func worthKeeping(configs []client.Config) map[string]string {
	kept := map[string]string{}
	for _, c := range configs {
		if !c.Sensitive && !strings.Contains(c.Name, ".replication.throttled.") {
			kept[c.Name] = c.Value
		}
	}
	return kept
}

func (b *backup) readBounds(ctx context.Context) error {
	names := namesOf(b.manifest.Topics)
	starts, err := b.Admin.StartOffsets(ctx, names...)
	if err != nil {
		return err
	}
	ends, err := b.Admin.StableOffsets(ctx, names...)
	for _, p := range b.manifest.parts() {
		p.Start, p.End = starts[p.TopicPartition], max(starts[p.TopicPartition], ends[p.TopicPartition])
	}
	return err
}

func (b *backup) makeTopicFolders(context.Context) error {
	for _, t := range b.manifest.Topics {
		// This also fails where the file system cannot tell two names apart by case.
		if err := b.folder.Mkdir(filepath.Join(topicsFolder, t.Name), folderMode); err != nil {
			return err
		}
	}
	return nil
}

func (b *backup) copyRecords(ctx context.Context) error {
	return eachPart(ctx, b.manifest.parts(), b.Progress, b.copyStable)
}

func (b *backup) sealFiles(ctx context.Context) error {
	return eachPart(ctx, b.manifest.parts(), nil, b.seal)
}

func (b *backup) writeManifest(context.Context) error { return b.manifest.write(b.Dir) }

// checkTopics fails if a topic's name has come to mean another, whose records may then be mixed with the first's.
func (b *backup) checkTopics(ctx context.Context) error {
	infos, err := b.describeTopics(ctx)
	for _, info := range infos {
		if id, copied := b.ids[info.Name]; copied && id != info.ID {
			return fmt.Errorf("topic %q was deleted and created again during the backup; take another", info.Name)
		}
	}
	return err
}
