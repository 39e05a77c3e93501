package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func bytesAllocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// bomb returns data that expands to just over the limit.
func bomb(codec Codec) []byte {
	const mebibytes = MaxExpandedBytes>>20 + 1
	unit := packBytes(make([]byte, 1<<20), codec)
	switch codec {
	case Snappy:
		return slices.Concat([]byte(xerialHeader), bytes.Repeat(unit[len(xerialHeader):], mebibytes))
	case LZ4:
		return slices.Concat(unit[:7], bytes.Repeat(unit[7:len(unit)-4], mebibytes), make([]byte, 4))
	default:
		return bytes.Repeat(unit, mebibytes)
	}
}

func TestBatchThatExpandsWithoutBoundIsRefusedInLittleMemory(t *testing.T) {
	eachCodec(t, compressedCodecs, func(t *testing.T, codec Codec) {
		b := withPayload(stamped(now), codec, bomb(codec))
		var err error
		used := bytesAllocatedBy(func() { _, err = NewCoder().Validate(b, &Rules{}, now) })
		if !errors.Is(err, ErrTooLarge) || used > 8<<20 {
			t.Errorf("got %v after allocating %d bytes, want ErrTooLarge within 8 MiB", err, used)
		}
	})
}

func TestQuickRulesGiveUpOnlyOnLargeBatches(t *testing.T) {
	eachCodec(t, compressedCodecs, func(t *testing.T, codec Codec) {
		coder, quick := NewCoder(), &Rules{Quick: true}
		if _, err := coder.Validate(pack(oneValue(make([]byte, 2*minScratchBytes)), codec), quick, now); err != nil {
			t.Errorf("a batch that outgrows the first buffer got %v", err)
		}
		if _, err := coder.Validate(withPayload(stamped(now), codec, bomb(codec)), quick, now); !errors.Is(err, ErrSlow) {
			t.Errorf("a batch that outgrows the last got %v", err)
		}
	})
}

func TestClaimedSizesAreNotAllocated(t *testing.T) {
	const zstdMagic, emptyLastBlock = "\x28\xb5\x2f\xfd", "\x01\x00\x00"
	for name, b := range map[string]Batch{
		"a snappy length of 200 MiB": withPayload(stamped(now), Snappy, append(binary.AppendUvarint(nil, 200<<20), 0, 0)),
		"a zstd window of 1 GiB":     withPayload(stamped(now), Zstd, []byte(zstdMagic+"\x00\xa0"+emptyLastBlock)),
		"a zstd segment of 200 MiB":  withPayload(stamped(now), Zstd, []byte(zstdMagic+"\xa0\x00\x00\x80\x0c"+emptyLastBlock)),
		"a zstd segment of 2 GiB":    withPayload(stamped(now), Zstd, []byte(zstdMagic+"\xa0\x00\x00\x00\x80"+emptyLastBlock)),
	} {
		var err error
		if used := bytesAllocatedBy(func() { _, err = NewCoder().Validate(b, &Rules{}, now) }); err == nil || used > 2<<20 {
			t.Errorf("%s: got %v after allocating %d bytes, want an error within 2 MiB", name, err, used)
		}
	}
}

func TestBatchesAroundTheBufferSizesAreRead(t *testing.T) {
	eachCodec(t, compressedCodecs, func(t *testing.T, codec Codec) {
		for _, size := range []int{minScratchBytes - 1, minScratchBytes, minScratchBytes + 1, maxScratchBytes} {
			value := make([]byte, size)
			value = value[len(oneValue(value))-HeaderSize-size:]
			c := NewCoder()
			if got := entries(t, c, pack(oneValue(value), codec)); !bytes.Equal(got[0].Value, value) {
				t.Errorf("a value of %d bytes came back with %d", len(value), len(got[0].Value))
			}
			if w := c.acquire(); cap(w.scratch) > maxScratchBytes || !c.oversize.TryAcquire(MaxExpandedBytes) {
				t.Errorf("after %d bytes, a buffer of %d or part of the budget is still held", size, cap(w.scratch))
			}
		}
	})
}

func TestReadersWaitForMemory(t *testing.T) {
	small, large := pack(stamped(now), LZ4), pack(oneValue(make([]byte, maxScratchBytes)), LZ4)
	synctest.Test(t, func(t *testing.T) {
		c := NewCoder()
		if got := readersAtOnce(c, small); got != cap(c.slots) {
			t.Errorf("%d small batches were open at once, want %d", got, cap(c.slots))
		}
		c.borrow(new(workspace), MaxExpandedBytes-3*maxScratchBytes/2)
		if got := readersAtOnce(c, large); got != 1 {
			t.Errorf("%d large batches were open at once with room for one", got)
		}
	})
}

// readersAtOnce starts more readers of b than c allows, and counts those that get a record while none finishes.
func readersAtOnce(c *Coder, b Batch) int {
	var readers sync.WaitGroup
	defer readers.Wait()
	reading, finish := make(chan struct{}, cap(c.slots)+1), make(chan struct{})
	defer close(finish)
	for range cap(reading) {
		readers.Go(func() {
			for r, err := range c.Records(b) {
				must(r, err)
				reading <- struct{}{}
				<-finish
				break
			}
		})
	}
	synctest.Wait()
	return len(reading)
}

func TestValidateAllocatesNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, sync.Pool drops items at random")
	}
	eachCodec(t, allCodecs, func(t *testing.T, codec Codec) {
		c, b, rules := NewCoder(), pack(events(360), codec), &Rules{RequireKeys: true}
		if got := testing.AllocsPerRun(100, func() { must(c.Validate(b, rules, now)) }); got != 0 {
			t.Errorf("%v allocations a batch", got)
		}
	})
}
