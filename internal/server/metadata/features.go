package metadata

import "fmt"

// The features whose levels say which protocols the cluster speaks (KIP-584).
const (
	TransactionVersion = "transaction.version" // 2 gives each transaction an epoch of its own (KIP-890).
	GroupVersion       = "group.version"       // 1 allows groups of the consumer protocol (KIP-848).
	ShareVersion       = "share.version"       // 1 allows share groups (KIP-932), and 2 their dead letters (KIP-1191).
)

// initialLevels are those of features that no record has set. Like a record's meaning, they never change.
var initialLevels = map[string]int16{TransactionVersion: 2, GroupVersion: 1, ShareVersion: 2}

// Feature returns the level at which a feature is finalized. Zero means that it is off, or unknown.
func (im *Image) Feature(name string) int16 {
	if level, ok := im.features.Get(name); ok {
		return level
	}
	return initialLevels[name]
}

// FeatureRecord finalizes a feature at a level.
type FeatureRecord struct {
	Name  string
	Level int16
}

func (*FeatureRecord) kind() kind { return featureV0 }

func (r *FeatureRecord) code(c *codec) {
	c.string(&r.Name)
	codeNarrow(c, &r.Level)
}

func (r *FeatureRecord) apply(d *draft) error {
	if r.Level < 0 {
		return fmt.Errorf("feature %.100q cannot have the level %d", r.Name, r.Level)
	}
	d.features.Set(r.Name, r.Level)
	return nil
}
