package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/overlay"
)

func dumpCommand(dir *string) *cobra.Command {
	var d dump
	cmd := &cobra.Command{
		Use:   "dump [TOPIC]",
		Short: "List the partitions, or print a topic's batches and records",
		Long: `List the partitions, or print a topic's batches and records.

It shows what a start would find, records that are still in the journal included, and changes nothing.`,
		Example: `  klamm log dump
  klamm log dump orders --partition 0 --from 1200`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return withStoppedNode(overlay.New(vfs.OS{}), *dir, func(node stoppedNode) error {
				for _, damage := range node.Damage {
					cmd.PrintErrln("damaged:", describeDamage(damage))
				}
				if len(args) == 0 {
					return listPartitions(cmd.OutOrStdout(), node.Logs())
				}
				d.node, d.out = node, bufio.NewWriter(cmd.OutOrStdout())
				return errors.Join(d.topic(args[0]), d.out.Flush())
			})
		},
	}
	cmd.Flags().Int32SliceVar(&d.partitions, "partition", nil, "print only partition `N`; may be repeated")
	cmd.Flags().Int64Var(&d.from, "from", 0, "start at the batch that holds `OFFSET`")
	cmd.Flags().BoolVar(&d.batchesOnly, "batches", false, "print the batches without their records")
	return cmd
}

func listPartitions(out io.Writer, logs []*storage.Log) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TOPIC\tPARTITION\tSTART\tEND\tBYTES\tSTATE")
	for _, log := range logs {
		state, offsets := "ok", log.Offsets()
		if log.Err() != nil {
			state = "damaged"
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%s\n", log.ID().Topic, log.ID().Partition, offsets.Start, offsets.End, log.SizeBytes(), state)
	}
	return table.Flush()
}

type dump struct {
	partitions  []int32
	from        int64
	batchesOnly bool

	node stoppedNode
	out  *bufio.Writer
}

func (d *dump) topic(name string) error {
	logs := slices.DeleteFunc(d.node.Logs(), func(log *storage.Log) bool {
		return log.ID().Topic != name || len(d.partitions) > 0 && !slices.Contains(d.partitions, log.ID().Partition)
	})
	if len(logs) == 0 {
		return fmt.Errorf("no such partition of topic %q has been written to; klamm log dump lists those that have", name)
	}
	for _, log := range logs {
		if err := d.log(log); err != nil {
			return err
		}
	}
	return nil
}

func (d *dump) log(log *storage.Log) error {
	from, path := max(d.from, log.Offsets().Start), ""
	for piece, err := range d.node.Pieces(log) {
		if err != nil {
			return err
		}
		if piece.Batch == nil {
			fmt.Fprintln(d.out, "damaged:", describePiece(piece))
			continue
		}
		if piece.Batch.LastOffset() < from {
			continue
		}
		if piece.Path != path {
			path = piece.Path
			fmt.Fprintln(d.out, path)
		}
		if err := d.batch(piece.Batch, piece.Position); err != nil {
			return err
		}
	}
	return nil
}

func (d *dump) batch(b record.Batch, position int64) error {
	fmt.Fprintf(d.out, "batch offsets=%d-%d position=%d bytes=%d records=%d codec=%s epoch=%d",
		b.BaseOffset(), b.LastOffset(), position, b.Size(), b.Count(), b.Codec(), b.LeaderEpoch())
	if b.ProducerID() >= 0 {
		fmt.Fprintf(d.out, " producer=%d/%d sequence=%d", b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
	}
	if _, err := fmt.Fprintf(d.out, "%s\n", transactionFields(b)); err != nil || d.batchesOnly || b.IsControl() {
		return err
	}
	for r, err := range d.node.coder.Records(b) {
		if err != nil {
			return fmt.Errorf("read the batch at offset %d: %w", b.BaseOffset(), err)
		}
		fmt.Fprintf(d.out, "  offset=%d time=%s key=%s value=%s", r.Offset, formatMillis(r.Timestamp), quote(r.Key), quote(r.Value))
		for header := range r.Headers.All() {
			fmt.Fprintf(d.out, " header=%s:%s", quote(header.Key), quote(header.Value))
		}
		fmt.Fprintln(d.out)
	}
	return nil
}

func transactionFields(b record.Batch) string {
	switch m, isMarker := b.Marker(); {
	case isMarker:
		outcome := "abort"
		if m.Commit {
			outcome = "commit"
		}
		return fmt.Sprintf(" marker=%s coordinator-epoch=%d time=%s", outcome, m.CoordinatorEpoch, formatMillis(b.MaxTimestamp()))
	case b.IsTransactional():
		return " transactional"
	}
	return ""
}

// quote keeps any bytes text on a terminal, and tells null from empty.
func quote(data []byte) string {
	if data == nil {
		return "null"
	}
	return strconv.Quote(string(data))
}

func formatMillis(ms int64) string {
	if ms < 0 {
		return "none"
	}
	return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
}
