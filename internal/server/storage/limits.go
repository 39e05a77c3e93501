package storage

import (
	"time"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// limits are the sizes at which the store changes its ways. Tests shrink them, to reach every path with little data.
type limits struct {
	// selfSyncBytes of new data make a log sync its own file, which is cheaper than writing them twice.
	selfSyncBytes int64
	// tailBytes bounds one log's tail in memory, and allTailBytes is shared out among those that have one.
	tailBytes, allTailBytes int64
	// roundBytes ends the collection of one journal round.
	roundBytes int
	// journalFileBytes is the size of one journal file. Past journalFiles of them, logs sync their own files.
	journalFileBytes int64
	journalFiles     int
	// A checkpoint is due after checkpointBytes of appends, or checkpointBytesPerLog for each log that
	// the last one had to sync, up to maxCheckpointBytes. These bound the work of a restart.
	checkpointBytes, checkpointBytesPerLog, maxCheckpointBytes int64
	// writeOutBytes is how much of its logs a checkpoint has on the way to the disk at once.
	writeOutBytes int64
	openFiles     int
}

func defaultLimits() limits {
	return limits{
		selfSyncBytes:         256 << 10,
		tailBytes:             256 << 10,
		allTailBytes:          64 << 20,
		roundBytes:            2 << 20,
		journalFileBytes:      8 << 20,
		journalFiles:          96,
		checkpointBytes:       64 << 20,
		checkpointBytesPerLog: 256 << 10,
		maxCheckpointBytes:    256 << 20,
		writeOutBytes:         1 << 20,
		openFiles:             min(1<<16, max(64, vfs.DescriptorLimit()/4)),
	}
}

const (
	// checkpointInterval bounds how long a change waits for a checkpoint under light load.
	checkpointInterval = 30 * time.Second
	// sealDelay is how long the journal is idle before it vouches for its last round.
	sealDelay = 100 * time.Millisecond
	// retryDelay paces work that failed for lack of space or descriptors.
	retryDelay = 200 * time.Millisecond
	// vacateDelay is how long a new topic waits for a deleted one of the same name to give up its folders.
	vacateDelay = 2 * time.Second
	// parallelSyncs bounds the threads that wait in a sync: for appends, and again for a checkpoint.
	parallelSyncs = 16
)
