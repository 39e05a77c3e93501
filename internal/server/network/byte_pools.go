package network

import (
	"math/bits"
	"sync"
)

// Larger buffers are rare, and are left to the garbage collector.
const (
	maxPooledShift = 23
	maxPooledBytes = 1 << maxPooledShift
)

// bytePools[n] holds buffers of 1<<n bytes.
var bytePools [maxPooledShift + 1]sync.Pool

// bufferSize is the length of the buffer that getBytes returns for size.
func bufferSize(size int) int {
	if size > maxPooledBytes {
		return size
	}
	return 1 << shiftFor(size)
}

func shiftFor(size int) int { return bits.Len(uint(size - 1)) }

func getBytes(size int) *[]byte {
	if size <= maxPooledBytes {
		if buf, ok := bytePools[shiftFor(size)].Get().(*[]byte); ok {
			return buf
		}
	}
	return new(make([]byte, bufferSize(size)))
}

func putBytes(buf *[]byte) {
	if len(*buf) <= maxPooledBytes {
		bytePools[shiftFor(len(*buf))].Put(buf)
	}
}
