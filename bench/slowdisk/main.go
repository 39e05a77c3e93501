// Slowdisk is a lone klamm whose disk takes longer over every sync, for the benchmark. Syncs that are made at the same
// time wait at the same time, as they do on a volume across a network.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"runtime"
	"syscall"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/node"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

func main() { harness.Main(run) }

func run(ctx context.Context, args []string, _, progress io.Writer) error {
	var sources config.Sources
	var disk slowDisk
	flags := flag.NewFlagSet("slowdisk", flag.ContinueOnError)
	flags.SetOutput(progress)
	flags.StringVar(&sources.DataDir, "data-dir", "", "the data folder")
	flags.StringVar(&sources.Listen, "listen", "", "the host and port for clients")
	flags.DurationVar(&disk.delay, "delay", 5*time.Millisecond, "what to add to each sync of a file or a folder")
	if err := flags.Parse(args); err != nil {
		return err
	}
	cfg, _, err := config.Load(sources)
	if err != nil {
		return err
	}
	if cores := runtime.GOMAXPROCS(0); cores < 4 {
		runtime.GOMAXPROCS(cores + 2) // As "klamm serve" does.
	}
	n, err := node.Start(ctx, node.Options{Config: cfg, FS: disk, Logger: node.LogFrom(slog.LevelWarn, slog.Default())})
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-n.Done():
	}
	return n.Close()
}

type slowDisk struct {
	vfs.OS
	delay time.Duration
}

// wait holds its thread in a system call, as a sync does. time.Sleep would not, and is a millisecond too coarse.
func (d slowDisk) wait() {
	left := syscall.NsecToTimespec(int64(d.delay))
	for errors.Is(syscall.Nanosleep(&left, &left), syscall.EINTR) {
		continue
	}
}

func (d slowDisk) SyncDir(dir string) error {
	d.wait()
	return d.OS.SyncDir(dir)
}

func (d slowDisk) OpenFile(name string, flag int) (vfs.File, error) {
	file, err := d.OS.OpenFile(name, flag)
	if err != nil {
		return nil, err
	}
	return slowFile{file, file.(syscall.Conn), d}, nil //nolint:forcetypeassert // Every file of the real disk is one.
}

type slowFile struct {
	vfs.File
	syscall.Conn // For sendfile.
	disk         slowDisk
}

func (f slowFile) Sync() error {
	f.disk.wait()
	return f.File.Sync()
}
