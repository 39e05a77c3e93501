package replica

import "github.com/twmb/franz-go/pkg/kerr"

// Resign is the first step of applying a new epoch. Until the last, the manager still finds p.
func (p *Partition) Resign() { p.resign(kerr.NotLeaderForPartition) }
