package backup

import (
	"encoding/base64"
	"iter"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/klamm-io/klamm/client"
)

// group has a group's place in each partition, and its own settings.
type group struct {
	Name     text               `json:"name"`
	Offsets  byPartition[int64] `json:"offsets,omitempty"`
	Metadata byPartition[text]  `json:"metadata,omitempty"`
	// ShareOffsets has, for a share group, the first offset that it has not finished with.
	ShareOffsets byPartition[int64] `json:"shareOffsets,omitempty"`
	Configs      map[string]string  `json:"configs,omitempty"`
}

// keepOnly forgets the group's place in all other partitions, and reports whether it has one left.
func (g *group) keepOnly(partitions client.Offsets) bool {
	g.Offsets.keepOnly(partitions)
	g.Metadata.keepOnly(partitions)
	g.ShareOffsets.keepOnly(partitions)
	return g.hasOffsets()
}

func (g *group) hasOffsets() bool { return len(g.Offsets)+len(g.ShareOffsets) > 0 }

// groupSet holds groups by name.
type groupSet map[string]*group

func (s groupSet) get(name string) *group {
	if s[name] == nil {
		s[name] = &group{Name: text(name)}
	}
	return s[name]
}

// commit replaces a group's commit or, if the offset is negative, deletes it.
func (s groupSet) commit(name string, tp client.TopicPartition, commit client.Commit) {
	g := s.get(name)
	delete(g.Offsets[tp.Topic], tp.Partition)
	delete(g.Metadata[tp.Topic], tp.Partition)
	if commit.Offset < 0 {
		return
	}
	if g.Offsets.put(tp, commit.Offset); commit.Metadata != "" {
		g.Metadata.put(tp, text(commit.Metadata))
	}
}

// byPartition holds values by topic and partition.
type byPartition[V any] map[string]map[int32]V

func (m *byPartition[V]) put(tp client.TopicPartition, value V) {
	if *m == nil {
		*m = byPartition[V]{}
	}
	if (*m)[tp.Topic] == nil {
		(*m)[tp.Topic] = map[int32]V{}
	}
	(*m)[tp.Topic][tp.Partition] = value
}

func (m byPartition[V]) all() iter.Seq2[client.TopicPartition, V] {
	return func(yield func(client.TopicPartition, V) bool) {
		for topic, values := range m {
			for n, value := range values {
				if !yield(client.TopicPartition{Topic: topic, Partition: n}, value) {
					return
				}
			}
		}
	}
}

func (m byPartition[V]) keepOnly(partitions client.Offsets) {
	for tp := range m.all() {
		if _, kept := partitions[tp]; !kept {
			delete(m[tp.Topic], tp.Partition)
		}
	}
	maps.DeleteFunc(m, func(_ string, values map[int32]V) bool { return len(values) == 0 })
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
