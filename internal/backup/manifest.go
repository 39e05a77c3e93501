// Package backup copies a running cluster's topics, configs and group offsets to a folder, and back.
// It reaches the cluster through the public client. docs/operations.md describes the folder. Invariants:
//   - Every record keeps its offset, its timestamp and its compression.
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

	"github.com/klamm-io/klamm/client"
)

const (
	manifestName  = "backup.json"
	topicsFolder  = "topics"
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
	// Groups has each group's offsets, by topic and partition.
	Groups map[string]map[string]map[int32]int64 `json:"groups,omitempty"`
}

type topic struct {
	Name              string            `json:"name"`
	ReplicationFactor int               `json:"replicationFactor"`
	Configs           map[string]string `json:"configs,omitempty"`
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
}

// part is one partition of a manifest.
type part struct {
	client.TopicPartition
	*partition
}

func (p part) path() string {
	return filepath.Join(topicsFolder, p.Topic, strconv.Itoa(int(p.Partition))+".log")
}

func (m *manifest) parts() (parts []part) {
	for _, t := range m.Topics {
		for n := range t.Partitions {
			parts = append(parts, part{client.TopicPartition{Topic: t.Name, Partition: int32(n)}, &t.Partitions[n]})
		}
	}
	return parts
}

func (m *manifest) topicNames() (names []string) {
	for _, t := range m.Topics {
		names = append(names, t.Name)
	}
	return names
}

// Summary counts what a backup or a restore has copied.
type Summary struct {
	Topics, Partitions, Groups int
	Bytes                      int64
}

func (m *manifest) summary() Summary {
	s := Summary{Topics: len(m.Topics), Groups: len(m.Groups)}
	for _, p := range m.parts() {
		s.Partitions++
		s.Bytes += p.Bytes
	}
	return s
}

func (m *manifest) write(folder *os.Root) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	const draft = manifestName + ".tmp"
	if err := folder.WriteFile(draft, append(text, '\n'), fileMode); err != nil {
		return err
	}
	if err := errors.Join(syncPath(folder, draft), syncFolder(folder, topicsFolder), syncFolder(folder, ".")); err != nil {
		return err
	}
	if err := folder.Rename(draft, manifestName); err != nil {
		return err
	}
	return syncFolder(folder, ".")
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

func parseManifest(text []byte) (*manifest, error) {
	m := new(manifest)
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), m); err != nil {
		return nil, fmt.Errorf("not a backup's manifest in UTF-8: %w", err)
	}
	if m.Version != formatVersion {
		return nil, fmt.Errorf("it has format version %d, and this klamm reads only %d", m.Version, formatVersion)
	}
	for i, t := range m.Topics {
		if t == nil || t.Name == "" || len(t.Partitions) == 0 {
			return nil, fmt.Errorf("topic %d has no name or no partitions", i+1)
		}
	}
	for _, p := range m.parts() {
		if p.Start < 0 || p.End < p.Start || (p.End == 0) != (p.Bytes == 0) {
			return nil, fmt.Errorf("%q cannot have the offsets %d to %d in %d bytes", p.TopicPartition, p.Start, p.End, p.Bytes)
		}
	}
	return m, nil
}
