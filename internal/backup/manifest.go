// Package backup copies a running cluster's topics, configs, group offsets, ACLs and quotas to a folder, and back.
// It reaches the cluster through the public client. docs/backup.md describes the folder. Invariants:
//   - Every record keeps its offset, its timestamp and its compression.
//   - A transaction is in a backup with all its records and group offsets, or with none, unless a warning says otherwise.
//   - A folder is a backup only once it has its manifest, which is written last, when all else is on disk.
//   - A restore checks the whole backup, and every partition that it would write to, before it writes a record.
//   - A restore removes and overwrites nothing, so one that was interrupted can be run again.
package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	manifestName  = "backup.json"
	topicsFolder  = "topics"
	tailsFolder   = "tails" // Only while a backup is being written.
	formatVersion = 1
)

// manifest lists all that a backup holds.
type manifest struct {
	Version   int       `json:"version"`
	ClusterID string    `json:"clusterId"`
	Time      time.Time `json:"time"`
	Brokers   int       `json:"brokers"`
	// Configs are the defaults that were set for all brokers at run time.
	Configs map[string]string `json:"configs,omitempty"`
	Topics  []*topic          `json:"topics"`
	Groups  []group           `json:"groups,omitempty"`
	ACLs    []acl             `json:"acls,omitempty"`
	Quotas  []quota           `json:"quotas,omitempty"`
	// Users has only names, since no cluster gives out a password.
	Users []text `json:"users,omitempty"`
}

type topic struct {
	Name              string            `json:"name"`
	ReplicationFactor int               `json:"replicationFactor"`
	Configs           map[string]string `json:"configs,omitempty"`
	// Inherited has the retention that it had from its brokers, where that is not Kafka's default.
	Inherited map[string]string `json:"inherited,omitempty"`
	// Partitions is indexed by number.
	Partitions []partition `json:"partitions"`
}

// partition describes a file of batches. One that was never written to has no file.
type partition struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	Bytes int64 `json:"bytes"`
	// CRC is the CRC-32C of the file. Those of the batches do not cover their offsets.
	CRC uint32 `json:"crc32c"`
	// Transactional says that it has records of transactions, which an older backup may have left out as unfinished.
	Transactional bool `json:"transactional,omitempty"`

	// A backup keeps these while it writes the file.
	next    int64 // The offset to fetch.
	written int64 // The offset after the last batch in it.
	fetches int
	began   time.Time

	// A restore finds these when it checks the file.
	resumeAt int64 // Where in it the batches begin that the cluster lacks.
	newest   int64 // The latest timestamp.
}

// part is one partition of a manifest.
type part struct {
	client.TopicPartition
	*partition
	of *topic
}

func (p part) path() string {
	return filepath.Join(topicsFolder, p.Topic, strconv.Itoa(int(p.Partition))+".log")
}

func (m *manifest) parts() (parts []part) {
	for _, t := range m.Topics {
		for n := range t.Partitions {
			parts = append(parts, part{client.TopicPartition{Topic: t.Name, Partition: int32(n)}, &t.Partitions[n], t})
		}
	}
	return parts
}

func (m *manifest) ends() client.Offsets {
	ends := client.Offsets{}
	for _, p := range m.parts() {
		ends[p.TopicPartition] = p.End
	}
	return ends
}

// dropRecords leaves each partition as if it was never written to, and each group with only its settings.
func (m *manifest) dropRecords() {
	for _, t := range m.Topics {
		clear(t.Partitions)
	}
	for i := range m.Groups {
		m.Groups[i].keepOnly(nil)
	}
}

func namesOf(topics []*topic) (names []string) {
	for _, t := range topics {
		names = append(names, t.Name)
	}
	return names
}

// Summary counts what a backup or a restore has copied.
type Summary struct {
	Topics, Partitions, Groups int
	ACLs, Quotas               int
	Bytes                      int64
	// Warnings say where the copy is not all that its owner may expect.
	Warnings []string
}

func (m *manifest) summary(warnings []string) Summary {
	s := Summary{Topics: len(m.Topics), ACLs: len(m.ACLs), Warnings: warnings}
	for _, q := range m.Quotas {
		s.Quotas += len(q.Limits)
	}
	for _, g := range m.Groups {
		if g.hasOffsets() {
			s.Groups++
		}
	}
	for _, p := range m.parts() {
		s.Partitions++
		s.Bytes += p.Bytes
	}
	return s
}

// write is the last step of a backup. The partitions' files are on disk by then, but their names may not be.
func (m *manifest) write(dir string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false) // People edit the file, and look for "<default>".
	if err := encoder.Encode(m); err != nil {
		return err
	}
	var disk vfs.OS
	for _, t := range m.Topics {
		if err := disk.SyncDir(filepath.Join(dir, topicsFolder, t.Name)); err != nil {
			return err
		}
	}
	if err := errors.Join(disk.SyncDir(filepath.Join(dir, topicsFolder)), disk.SyncDir(dir)); err != nil {
		return err
	}
	return vfs.ReplaceFile(disk, filepath.Join(dir, manifestName), text.Bytes())
}

func readManifest(folder *os.Root) (*manifest, error) {
	text, err := folder.ReadFile(manifestName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q has no %s, so it is not a backup, or is one that did not finish", folder.Name(), manifestName)
	} else if err != nil {
		return nil, err
	}
	m, err := parseManifest(text)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", filepath.Join(folder.Name(), manifestName), err)
	}
	return m, nil
}

func parseManifest(data []byte) (*manifest, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(data) { // Package json would change the names in silence.
		return nil, errors.New("it is not in UTF-8; save it as that")
	}
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, unreadable(data, err)
	}
	if head.Version != formatVersion {
		return nil, fmt.Errorf("it has format version %d, and this klamm reads only %d", head.Version, formatVersion)
	}
	m, decoder := new(manifest), json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields() // What is under a mistyped name would be left out in silence.
	if err := decoder.Decode(m); err != nil {
		return nil, unreadable(data, err)
	}
	return m, m.check()
}

func unreadable(data []byte, err error) error {
	var offset int64
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = syntax.Offset
	} else if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		offset = mistyped.Offset
	}
	if offset > 0 {
		err = fmt.Errorf("line %d: %w", 1+bytes.Count(data[:min(int(offset), len(data))], []byte("\n")), err)
	}
	return fmt.Errorf("not a backup's manifest: %w", err)
}

func (m *manifest) check() error {
	listed := map[string]bool{}
	for i, t := range m.Topics {
		if t == nil || t.Name == "" || len(t.Partitions) == 0 {
			return fmt.Errorf("topic %d has no name or no partitions", i+1)
		}
		if listed[t.Name] {
			return fmt.Errorf("topic %q is listed twice", t.Name)
		}
		listed[t.Name] = true
	}
	for _, p := range m.parts() {
		if p.Start < 0 || p.End < p.Start || (p.End == 0) != (p.Bytes == 0) {
			return fmt.Errorf("%q cannot have the offsets %d to %d in %d bytes", p.TopicPartition, p.Start, p.End, p.Bytes)
		}
	}
	for i, a := range m.ACLs {
		if a.Host == "" { // To Kafka that is no host, and to the client it is any.
			return fmt.Errorf(`ACL %d has no host; remove it, or give "*" for any`, i+1)
		}
	}
	ends := m.ends()
	for _, g := range m.Groups {
		for _, offsets := range []byPartition[int64]{g.Offsets, g.ShareOffsets} {
			for tp, offset := range offsets.all() {
				if _, held := ends[tp]; !held || offset < 0 {
					return fmt.Errorf("group %q has an offset in %q, which is negative or in no partition of the backup", g.Name, tp)
				}
			}
		}
	}
	return nil
}
