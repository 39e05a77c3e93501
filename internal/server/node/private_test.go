//go:build unix

package node_test

import (
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/node"
)

func TestAllThatNodesWriteIsPrivateToTheirOwner(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	sources := config.Sources{DataDir: dir, Listen: "127.0.0.1:0", Set: map[string]string{"log.disk.reserve.bytes": "0"}}
	cfg, _, err := config.Load(sources)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(err)
	check(os.MkdirAll(filepath.Join(dir, "node1"), 0o700))
	check(os.Chmod(filepath.Join(dir, "node1"), 0o777))
	cluster, err := node.StartLocal(t.Context(), node.Options{Config: cfg, Logger: slog.New(slog.DiscardHandler)}, sources, 2)
	check(err)
	defer cluster.Close()
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addresses()...), kgo.AllowAutoTopicCreation(), kgo.UnknownTopicRetries(-1))
	check(err)
	defer producer.Close()
	check(producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: []byte("1")}).FirstErr())
	check(cluster.Close())

	segments := 0
	check(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		if filepath.Ext(path) == ".log" {
			segments++
		}
		return err
	}))
	if segments == 0 {
		t.Error("no segment was looked at")
	}
}
