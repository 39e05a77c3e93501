package metadata

import "fmt"

// The features whose levels say which protocols the cluster speaks (KIP-584).
const (
	TransactionVersion = "transaction.version" // 2 gives each transaction an epoch of its own (KIP-890).
	GroupVersion       = "group.version"       // 1 allows groups of the consumer protocol (KIP-848).
	ShareVersion       = "share.version"       // 1 allows share groups (KIP-932), and 2 their dead letters (KIP-1191).
)

// Feature is one that this release has. Its levels begin at zero, which is off.
type Feature struct {
	Name     string
	MaxLevel int16
	// initialLevel holds until a record sets another. Like a record's meaning, it never changes.
	initialLevel int16
}

// Features lists them all, in order of name.
var Features = [...]Feature{
	{Name: GroupVersion, MaxLevel: 1, initialLevel: 1},
	{Name: ShareVersion, MaxLevel: 2, initialLevel: 2},
	{Name: TransactionVersion, MaxLevel: 2, initialLevel: 2},
}

// FindFeature returns the feature of that name, if this release has it.
func FindFeature(name string) (Feature, bool) {
	for _, feature := range Features {
		if feature.Name == name {
			return feature, true
		}
	}
	return Feature{}, false
}

// Feature returns the level at which a feature is finalized. Zero means that it is off, or unknown.
func (im *Image) Feature(name string) int16 {
	if level, ok := im.features.get(name); ok {
		return level
	}
	feature, _ := FindFeature(name)
	return feature.initialLevel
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
	d.features.set(r.Name, r.Level)
	return nil
}
