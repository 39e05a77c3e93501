package record

import (
	"hash/crc32"
	"math/bits"
	"sync"
)

// extendSum returns the CRC-32C of some bytes followed by data, given that of the bytes. It asks for the table each
// time: the standard library builds it once, on first use, which keeps that work out of start-up.
func extendSum(sum uint32, data []byte) uint32 {
	return crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), data)
}

// joinSums returns the CRC-32C of two pieces in a row, given that of each. A CRC is the remainder of a polynomial,
// and each byte that follows the first piece multiplies its remainder by x^8.
func joinSums(first, second uint32, secondBytes int) uint32 {
	factors := byteFactors()
	for n := uint(secondBytes); n != 0; n &= n - 1 {
		first = multiply(first, factors[bits.TrailingZeros(n)])
	}
	return first ^ second
}

// byteFactors returns, for each i, what 2^i bytes multiply a remainder by.
var byteFactors = sync.OnceValue(func() *[bits.UintSize]uint32 {
	factors := [bits.UintSize]uint32{1 << (31 - 8)}
	for i := 1; i < len(factors); i++ {
		factors[i] = multiply(factors[i-1], factors[i-1])
	}
	return &factors
})

// multiply returns the product of two remainders. As in the CRC itself, the highest bit stands for x^0.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}
