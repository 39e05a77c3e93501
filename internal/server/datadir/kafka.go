package datadir

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Kafka's `kafka-metadata-quorum add-controller` reads the directory id from this file. Klamm's has no cluster id,
// without which Kafka itself will not start in the folder.
const (
	propertiesFile   = "meta.properties"
	propertiesHeader = "# Written by klamm, for Kafka's tools. Klamm's own record is " + identityFile + ".\n"
	maxPropertiesLen = 1 << 10
)

// kafkaFiles are those that Apache Kafka keeps at the top of a log folder.
var kafkaFiles = []string{
	propertiesFile, "bootstrap.checkpoint", ".kafka_cleanshutdown", "cleaner-offset-checkpoint",
	"log-start-offset-checkpoint", "recovery-point-offset-checkpoint", "replication-offset-checkpoint",
}

// isKafkas reports whether a file at the top of dir was written by Apache Kafka.
func isKafkas(disk vfs.FS, dir, name string) bool {
	return slices.Contains(kafkaFiles, name) && (name != propertiesFile || !strings.HasPrefix(readProperties(disk, dir), propertiesHeader))
}

// readProperties returns nothing if the file is missing, cannot be read, or is too long to be klamm's.
func readProperties(disk vfs.FS, dir string) string {
	path := filepath.Join(dir, propertiesFile)
	if info, err := disk.Stat(path); err != nil || info.Size > maxPropertiesLen {
		return ""
	}
	text, _ := vfs.ReadFile(disk, path)
	return string(text)
}

// showToKafkaTools brings the file up to date, in the folder of a node that has peers.
func (id identity) showToKafkaTools(disk vfs.FS, dir string) error {
	text := propertiesHeader + "directory.id=" + formatUUID(id.uuid) + "\n"
	if id.peers == "" || readProperties(disk, dir) == text {
		return nil
	}
	return vfs.ReplaceFile(disk, filepath.Join(dir, propertiesFile), []byte(text))
}
