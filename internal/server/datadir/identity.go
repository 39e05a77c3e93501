package datadir

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
)

// formatVersion covers every file in the folder. It rises when an older klamm could misread one.
const formatVersion = 1

const (
	versionLine    = "format.version=%d\n"
	identityLines  = versionLine + "cluster.id=%q\nnode.id=%d\ndirectory.id=%s\n"
	maxIdentityLen = 1 << 16
)

var errDamagedIdentity = errors.New("its file " + identityFile + " is damaged; restore that from a backup")

// identity says whose a folder is. Its file is text, for people to read, and ends in a checksum.
type identity struct {
	clusterID string
	nodeID    int32
	uuid      [16]byte
}

func (id identity) encode() []byte {
	text := fmt.Appendf(nil, identityLines, formatVersion, id.clusterID, id.nodeID, formatUUID(id.uuid))
	return fmt.Appendf(text, "checksum=%08x\n", crc32.Checksum(text, crc32.MakeTable(crc32.Castagnoli)))
}

func decodeIdentity(text string) (identity, error) {
	var (
		id      identity
		version int
		uuid    string
	)
	// Only the first line is the same in every format.
	if _, err := fmt.Sscanf(text, versionLine, &version); err == nil && version > formatVersion {
		return identity{}, fmt.Errorf("it has format version %d, and this klamm reads only up to %d; run a newer klamm", version, formatVersion)
	}
	if _, err := fmt.Sscanf(text, identityLines, &version, &id.clusterID, &id.nodeID, &uuid); err != nil {
		return identity{}, errDamagedIdentity
	}
	raw, err := base64.RawURLEncoding.DecodeString(uuid)
	copy(id.uuid[:], raw)
	if err != nil || string(id.encode()) != text {
		return identity{}, errDamagedIdentity
	}
	return id, nil
}

func formatUUID(uuid [16]byte) string { return base64.RawURLEncoding.EncodeToString(uuid[:]) }

// newUUID avoids one that prints with a leading dash, which a command line would take for a flag.
func newUUID() (uuid [16]byte) {
	for {
		_, _ = rand.Read(uuid[:]) // It never fails.
		if formatUUID(uuid)[0] != '-' {
			return uuid
		}
	}
}
