package storage

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const largeLogBatches = 1000

// largeLog has several large spans, all in its file.
func (f *fixture) largeLog(change func(*config.Topic)) *Log {
	l := f.log("t", change)
	for range largeLogBatches {
		f.write(l, sized(1000))
	}
	f.checkpoint()
	return l
}

func TestALargeReadIsLocatedWithoutTouchingItsSegment(t *testing.T) {
	const maxBytes = 2 * largeSpanBytes
	for _, interval := range []int64{0, 4096, 100 * maxBytes} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l := f.largeLog(func(c *config.Topic) { c.IndexIntervalBytes = interval })
			reads, size := f.count(memfs.OpRead, logSuffix), sized(1000).Size()
			least := maxBytes - size - int(interval%maxBytes) // With no entry in reach, the headers are read.
			for next := int64(0); next < largeLogBatches; {
				before := reads.Load()
				records, more, err := read(l, next, largeLogBatches, maxBytes, false)
				must(f, err)
				if made := reads.Load() - before; made > 0 && interval < maxBytes {
					f.Errorf("interval %d: locating offset %d made %d reads", interval, next, made)
				}
				data, err := records.AppendTo(nil)
				records.Release()
				must(f, err)
				if first := record.Batch(data).BaseOffset(); first != next || len(data) > maxBytes || more && len(data) < least {
					f.Fatalf("interval %d: asked for offset %d, and got %d bytes from %d", interval, next, len(data), first)
				}
				if next += int64(len(data) / size); more != (next < largeLogBatches) {
					f.Fatalf("interval %d: more=%t at offset %d", interval, more, next)
				}
			}
		})
	}
}

// sendLarge locates a large range of a new log, lets meanwhile happen, and reads the range as a socket does.
func sendLarge(f *fixture, meanwhile func(*Log)) (*Log, error) {
	l := f.largeLog(nil)
	records, _, err := read(l, 0, largeLogBatches, 2*largeSpanBytes, true)
	must(f, err)
	defer records.Release()
	meanwhile(l)
	file, pos := records.File()
	_, err = file.ReadAt(make([]byte, records.Len()), pos)
	return l, err
}

func TestARangeThatCannotBeSentTakesItsLogOffline(t *testing.T) {
	for _, harm := range []func(*fixture){
		func(f *fixture) { f.edit(firstSegment, func(file vfs.File) error { return file.Truncate(100) }) },
		func(f *fixture) { f.onOp(memfs.OpRead, logSuffix, func() error { return syscall.EIO }) },
	} {
		withStore(t, defaultLimits(), func(f *fixture) {
			l, err := sendLarge(f, func(*Log) { harm(f) })
			f.wantDamage(err, firstSegment)
			f.wantDamage(l.Err(), firstSegment)
		})
	}
}

func TestARangeThatIsTruncatedBeforeItIsSentIsNoDamage(t *testing.T) {
	withStore(t, defaultLimits(), func(f *fixture) {
		l, err := sendLarge(f, func(l *Log) { must(f, l.Truncate(10)) })
		if err == nil || l.Err() != nil {
			f.Errorf("the read gives %v, and the log %v; want only the read to fail", err, l.Err())
		}
	})
}

func TestARangeGivesSendfileItsDescriptor(t *testing.T) {
	handle, err := vfs.OS{}.OpenFile(filepath.Join(t.TempDir(), "segment"), os.O_RDWR|os.O_CREATE)
	must(t, err)
	defer handle.Close()
	file, _ := (&span{view: view{handle: handle}}).File()
	conn, ok := file.(syscall.Conn)
	if !ok {
		t.Fatalf("a %T has no descriptor", file)
	}
	_, err = conn.SyscallConn()
	must(t, err)
}
