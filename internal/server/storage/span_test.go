package storage

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// sendLarge locates a large range of a new log, lets meanwhile happen, and reads the range as a socket does.
func sendLarge(f *fixture, meanwhile func(*Log)) (*Log, error) {
	const batchCount = 1000
	l := f.log("t", nil)
	for range batchCount {
		f.write(l, sized(1000))
	}
	f.checkpoint()
	records, _, err := read(l, 0, batchCount, 2*largeSpanBytes, true)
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
