package metadata

import "iter"

// GroupConfigs returns the settings that were given for a group, which need not exist.
func (im *Image) GroupConfigs(id string) map[string]string {
	configs, _ := im.groupConfigs.get(id)
	return configs
}

// ConfiguredGroups yields the id of each group that has settings of its own, in order.
func (im *Image) ConfiguredGroups() iter.Seq[string] {
	return func(yield func(string) bool) {
		im.groupConfigs.all(func(id string, _ map[string]string) bool { return yield(id) })
	}
}

// ConfiguredGroupCount returns the number of groups that have settings of their own.
func (im *Image) ConfiguredGroupCount() int { return im.groupConfigs.len() }

// GroupConfigsRecord replaces all of a group's own settings.
type GroupConfigsRecord struct {
	GroupID string
	Configs map[string]string
}

func (*GroupConfigsRecord) kind() kind { return groupConfigsV0 }

func (r *GroupConfigsRecord) code(c *codec) {
	c.string(&r.GroupID)
	c.configs(&r.Configs)
}

func (r *GroupConfigsRecord) apply(d *draft) error {
	if len(r.Configs) == 0 {
		d.groupConfigs.delete(r.GroupID)
	} else {
		d.groupConfigs.set(r.GroupID, r.Configs)
	}
	return nil
}
