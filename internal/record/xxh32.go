package record

import (
	"encoding/binary"
	"math/bits"
)

const (
	xxPrime1 uint32 = 2654435761
	xxPrime2 uint32 = 2246822519
	xxPrime3 uint32 = 3266489917
	xxPrime4 uint32 = 668265263
	xxPrime5 uint32 = 374761393
)

// xxh32 is the 32-bit xxHash with seed 0: the checksum of LZ4 frames, which the lz4 library does
// not export.
func xxh32(b []byte) uint32 {
	sum, size := xxPrime5, uint32(len(b))
	if len(b) >= 16 {
		whole := len(b) &^ 15
		sum, b = xxStripes(b[:whole]), b[whole:]
	}
	sum += size
	for ; len(b) >= 4; b = b[4:] {
		sum = bits.RotateLeft32(sum+binary.LittleEndian.Uint32(b)*xxPrime3, 17) * xxPrime4
	}
	for _, c := range b {
		sum = bits.RotateLeft32(sum+uint32(c)*xxPrime5, 11) * xxPrime1
	}
	sum = (sum ^ sum>>15) * xxPrime2
	sum = (sum ^ sum>>13) * xxPrime3
	return sum ^ sum>>16
}

// xxStripes hashes stripes of 16 bytes in four lanes.
func xxStripes(b []byte) uint32 {
	v1, v2, v3, v4 := xxPrime1, xxPrime2, uint32(0), uint32(0)
	v1 += xxPrime2
	v4 -= xxPrime1
	for ; len(b) >= 16; b = b[16:] {
		v1 = xxRound(v1, b[0:4])
		v2 = xxRound(v2, b[4:8])
		v3 = xxRound(v3, b[8:12])
		v4 = xxRound(v4, b[12:16])
	}
	return bits.RotateLeft32(v1, 1) + bits.RotateLeft32(v2, 7) + bits.RotateLeft32(v3, 12) + bits.RotateLeft32(v4, 18)
}

func xxRound(lane uint32, word []byte) uint32 {
	return bits.RotateLeft32(lane+binary.LittleEndian.Uint32(word)*xxPrime2, 13) * xxPrime1
}
