package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/backup"
	"github.com/klamm-io/klamm/internal/inspect"
)

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FOLDER",
		Short: "Copy a running cluster's topics, configs, group offsets, ACLs and quotas to a folder",
		Long: `Copy a running cluster's topics, configs, group offsets, ACLs and quotas to a folder that is new or empty.
The cluster may be klamm or Apache Kafka. The backup has every record that was committed when it began.`,
		Example: `  klamm backup /backups/monday
  klamm backup /backups/orders --topic orders`,
	}
	addBackupRun(cmd, "backed up", func(opts backup.Options) (backup.Summary, error) { return backup.Write(cmd.Context(), opts) })
	return cmd
}

func restoreCommand() *cobra.Command {
	configs := map[string]string{}
	cmd := &cobra.Command{
		Use:   "restore FOLDER",
		Short: "Copy a backup into a running cluster, with every record at its old offset",
		Long: `Copy a backup into a running cluster, with every record at its old offset.
It overwrites nothing, and can be run again if it is interrupted. Stop the topics' producers and consumers first.
Records keep their timestamps, so retention soon removes old ones again, unless --config says otherwise.`,
		Example: `  klamm restore /backups/monday
  klamm restore /backups/monday --topic orders --config retention.ms=-1`,
	}
	cmd.Flags().FuncP("config", "c", "give each topic that is created a setting as `KEY=VALUE`; may be repeated", setting(configs))
	addBackupRun(cmd, "restored", func(opts backup.Options) (backup.Summary, error) {
		return backup.Restore(cmd.Context(), opts, configs)
	})
	return cmd
}

// addBackupRun gives a command what backup and restore have in common.
func addBackupRun(cmd *cobra.Command, verb string, run func(backup.Options) (backup.Summary, error)) {
	var opts backup.Options
	cmd.Flags().FuncP("topic", "t", "copy only this `TOPIC`, and the groups' offsets in it; may be repeated", func(name string) error {
		if opts.Topics = append(opts.Topics, name); name == "" {
			return errors.New("give a topic's name")
		}
		return nil
	})
	cmd.Flags().BoolVar(&opts.NoRecords, "no-records", false, "leave out the records and the groups' offsets")
	cmd.Flags().BoolVar(&opts.NoGroups, "no-groups", false, "leave out the groups' offsets and settings")
	cmd.Flags().BoolVar(&opts.NoACLs, "no-acls", false, "leave out the ACLs")
	cmd.Flags().BoolVar(&opts.NoQuotas, "no-quotas", false, "leave out the quotas")
	addJSONFlag(cmd)
	completeFlag(cmd, "topic", completeTopics)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("name one folder, as in: %s /backups/monday", cmd.CommandPath())
		}
		return nil
	}
	cmd.RunE = addConnectFlags(cmd).run(func(cmd *cobra.Command, s *session, args []string) error {
		opts.Admin, opts.Dir = s.admin, args[0]
		bar := newProgress(cmd, 0, partitionCount)
		opts.Progress = func(done, total int) {
			bar.total.Store(int64(total))
			bar.set(int64(done))
		}
		copied, err := run(opts)
		bar.end()
		if err != nil && cmd.Context().Err() != nil {
			return fmt.Errorf("interrupted, so not all was %s; run this command again", verb)
		}
		for _, warning := range copied.Warnings {
			warn(cmd, warning)
		}
		if err != nil {
			return err
		}
		return reportCopy(cmd, verb, copied)
	})
}

func partitionCount(n int64) string { return inspect.Plural(n, "partition") }

func reportCopy(cmd *cobra.Command, verb string, copied backup.Summary) error {
	fmt.Fprintf(prose(cmd), "%s %s (%s, %s) and the offsets of %s\n", verb, inspect.Plural(copied.Topics, "topic"),
		inspect.Plural(copied.Partitions, "partition"), byteCount(copied.Bytes), inspect.Plural(copied.Groups, "group"))
	if copied.ACLs+copied.Quotas > 0 {
		fmt.Fprintf(prose(cmd), "%s %s and %s\n", verb, inspect.Plural(copied.ACLs, "ACL"), inspect.Plural(copied.Quotas, "quota"))
	}
	return report(cmd, object{
		"topics": copied.Topics, "partitions": copied.Partitions, "bytes": copied.Bytes, "groups": copied.Groups,
		"acls": copied.ACLs, "quotas": copied.Quotas, "warnings": copied.Warnings,
	}, nil)
}
