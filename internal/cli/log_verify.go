package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/raftlog"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/overlay"
)

func verifyCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "verify",
		Short: "Check the metadata, the journal and every batch",
		Long:  "Check the metadata, the journal and every batch. It changes nothing, and fails if it finds damage.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withStoppedNode(overlay.New(vfs.OS{}), *dir, func(node stoppedNode) error {
				return errors.Join(verify(cmd.OutOrStdout(), node, *dir), checkMetadata(vfs.OS{}, *dir))
			})
		},
	}
}

func verify(out io.Writer, node stoppedNode, dir string) error {
	var batches, markers, records, faults int64
	report := func(text string) {
		faults++
		fmt.Fprintln(out, "damaged:", text)
	}
	for _, damage := range node.Damage {
		report(describeDamage(damage))
	}
	logs := node.Logs()
	for _, log := range logs {
		before := faults
		for piece, err := range node.Pieces(log) {
			switch {
			case err != nil:
				report(fmt.Sprintf("%s: %v", partitionName(log), err))
			case piece.Batch == nil:
				report(describePiece(piece))
			case piece.Batch.IsControl():
				batches, markers = batches+1, markers+1
			default:
				batches, records = batches+1, records+int64(piece.Batch.Count())
			}
		}
		if damage, offline := errors.AsType[*storage.DamageError](log.Err()); offline && faults == before {
			report(describeDamage(damage))
		}
		listOpenTransactions(out, log)
	}
	fmt.Fprintf(out, "checked partitions=%d batches=%d markers=%d records=%d damaged=%d\n", len(logs), batches, markers, records, faults)
	if faults > 0 {
		return fmt.Errorf("found damage; to keep all that is sound, run: klamm log repair --data-dir %q", dir)
	}
	return nil
}

func checkMetadata(disk vfs.FS, dir string) error {
	log, err := raftlog.Open(overlay.New(disk), filepath.Join(dir, datadir.RaftDir))
	if err != nil {
		return err
	}
	return log.Close()
}
