package brokertest

import (
	"time"

	"github.com/klamm-io/klamm/internal/testcluster"
)

// SlowDisk sets how long each sync of a node's disk takes. At first it takes no time.
func (c *Cluster) SlowDisk(node int32, syncTime time.Duration) {
	c.t.Helper()
	c.engine.SlowDisk(node, syncTime)
}

// FillDisk leaves no free space on a node's disk, until [Cluster.FreeDisk].
func (c *Cluster) FillDisk(node int32) {
	c.t.Helper()
	c.engine.FillDisk(node)
}

// FreeDisk makes room on a disk that was filled.
func (c *Cluster) FreeDisk(node int32) {
	c.t.Helper()
	c.engine.FreeDisk(node)
}

// File is a part of a node's data that can be damaged.
type File struct{ files testcluster.Files }

// Segment is one of the files that hold a partition's records. New records reach it at a [Cluster.Stop],
// or within 30 seconds.
func Segment(topic string, partition int32) File { return File{testcluster.Segments(topic, partition)} }

// Journal holds the newest records of all partitions. It is read after a kill or a loss of power.
func Journal() File { return File{testcluster.Journal} }

// RaftLog holds the cluster's metadata, with its snapshot. It is read at each start.
func RaftLog() File { return File{testcluster.RaftLog} }

// FlipBit inverts one bit of a file's data. The node finds out when it next reads that part.
func (c *Cluster) FlipBit(node int32, file File) {
	c.t.Helper()
	c.must(c.engine.FlipBit(node, file.files))
}

// Truncate cuts a file short, somewhere in its data.
func (c *Cluster) Truncate(node int32, file File) {
	c.t.Helper()
	c.must(c.engine.Truncate(node, file.files))
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
