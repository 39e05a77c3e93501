package raftlog

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// The file is a fixed number of sectors, each with a checksum of its own:
//
//	0  CRC-32C of the rest, started from the sector's number
//	4  the number of the first sector of its frame
//	8  the length of its frame's payload
//	12 the next 500 bytes of that payload, padded with zeros
//
// A blank sector is zero but for its checksum. A frame fills whole sectors, so no write touches an earlier one.
// The first frame is the file header: the magic, and the number of sectors in the file. Numbers are big-endian.
const (
	sectorSize   = 512
	payloadStart = 12
	payloadBytes = sectorSize - payloadStart
	magic        = "klamm raft log 1"
)

type sector []byte

func (s sector) frameStart() int { return int(binary.BigEndian.Uint32(s[4:])) }
func (s sector) frameBytes() int { return int(binary.BigEndian.Uint32(s[8:])) }
func (s sector) isBlank() bool   { return s.frameBytes() == 0 }

// checksum covers the sector's number, so that a write that landed in the wrong place is damage too.
func (s sector) checksum(number int) uint32 {
	return crc32.Update(uint32(number), crc32.MakeTable(crc32.Castagnoli), s[4:])
}

func sectorsFor(payloadLength int) int { return (payloadLength + payloadBytes - 1) / payloadBytes }

// image is a run of sectors that starts at sector number first.
type image struct {
	first int
	data  []byte
}

func (m *image) end() int { return m.first + len(m.data)/sectorSize }

func (m *image) sector(number int) sector {
	return m.data[(number-m.first)*sectorSize:][:sectorSize]
}

func (m *image) addSector(frameStart, frameBytes int, payload []byte) {
	number := m.end()
	m.data = append(m.data, make([]byte, sectorSize)...)
	s := m.sector(number)
	binary.BigEndian.PutUint32(s[4:], uint32(frameStart))
	binary.BigEndian.PutUint32(s[8:], uint32(frameBytes))
	copy(s[payloadStart:], payload)
	binary.BigEndian.PutUint32(s, s.checksum(number))
}

func (m *image) addFrame(payload []byte) {
	start := m.end()
	for done := 0; done < len(payload); done += payloadBytes {
		m.addSector(start, len(payload), payload[done:])
	}
}

func (m *image) addBlanks(end int) {
	for m.end() < end {
		m.addSector(0, 0, nil)
	}
}

func fileHeader(sectors int) []byte {
	return binary.BigEndian.AppendUint32([]byte(magic), uint32(sectors))
}

// frame returns the payload of the frame that starts at a sector, or nil unless all of it is there.
func (m *image) frame(start int) []byte {
	if start >= m.end() {
		return nil
	}
	length := m.sector(start).frameBytes()
	if length <= 0 || length > (m.end()-start)*payloadBytes {
		return nil
	}
	var payload []byte
	for number := start; len(payload) < length; number++ {
		s := m.sector(number)
		if s.frameStart() != start || s.frameBytes() != length {
			return nil
		}
		payload = append(payload, s[payloadStart:]...)
	}
	return payload[:length]
}

// readFrames returns the payloads of the whole frames that follow the header, and the sector after them.
//
// A power cut leaves each sector as it was or as it was written, and both have a valid checksum. So a bad
// checksum is damage even in the last frame, and a torn write is exactly a frame with blank sectors in it.
func readFrames(data []byte) (payloads [][]byte, end int, err error) {
	file := image{data: data}
	for number := range file.end() {
		if s := file.sector(number); binary.BigEndian.Uint32(s) != s.checksum(number) {
			return nil, 0, fmt.Errorf("wrong checksum at byte %d", number*sectorSize)
		}
	}
	if len(data)%sectorSize != 0 || !bytes.Equal(file.frame(0), fileHeader(file.end())) {
		return nil, 0, fmt.Errorf("its header is not that of a log of %d bytes", len(data))
	}
	end = 1
	for payload := file.frame(end); payload != nil; payload = file.frame(end) {
		payloads = append(payloads, payload)
		end += sectorsFor(len(payload))
	}
	// A frame is written only once the one before it is synced, and the first came with the file.
	lost := len(payloads) == 0
	for number := end; number < file.end(); number++ {
		s := file.sector(number)
		lost = lost || !s.isBlank() && s.frameStart() != end
	}
	if lost {
		return nil, 0, fmt.Errorf("a synced write at byte %d is missing", end*sectorSize)
	}
	return payloads, end, nil
}
