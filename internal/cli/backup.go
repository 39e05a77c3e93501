package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/backup"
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
	cmd.Flags().BoolVar(&opts.NoGroups, "no-groups", false, "leave out the groups' offsets and settings")
	cmd.Flags().BoolVar(&opts.NoACLs, "no-acls", false, "leave out the ACLs")
	cmd.Flags().BoolVar(&opts.NoQuotas, "no-quotas", false, "leave out the quotas")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("name one folder, as in: %s /backups/monday", cmd.CommandPath())
		}
		return nil
	}
	cmd.RunE = addConnectFlags(cmd).run(func(cmd *cobra.Command, s *session, args []string) error {
		opts.Admin, opts.Dir = s.admin, args[0]
		if isTerminal(cmd.ErrOrStderr()) {
			opts.Progress = func(done, total int) {
				if cmd.PrintErrf("\r%d of %s", done, plural(total, "partition")); done == total {
					cmd.PrintErrln()
				}
			}
		}
		copied, err := run(opts)
		if err != nil && cmd.Context().Err() != nil {
			return fmt.Errorf("interrupted, so not all was %s; run this command again", verb)
		}
		for _, warning := range copied.Warnings {
			warn(cmd, warning)
		}
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s, %s) and the offsets of %s\n", verb,
				plural(copied.Topics, "topic"), plural(copied.Partitions, "partition"), byteCount(copied.Bytes), plural(copied.Groups, "group"))
			if copied.ACLs+copied.Quotas > 0 {
				fmt.Fprintf(cmd.OutOrStdout(), "%s %s and %s\n", verb, plural(copied.ACLs, "ACL"), plural(copied.Quotas, "quota"))
			}
		}
		return err
	})
}
