package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/cli/profile"
)

func configCommand() *cobra.Command {
	cmd, connect := parentCommand("config", "Show and change the settings of the cluster, a node, a topic or a group")
	cmd.AddCommand(configListCommand(connect), configGetCommand(connect), configSetCommand(connect), configResetCommand(connect))
	return cmd
}

func findConfig(configs []client.Config, name string) (client.Config, bool) {
	if at := slices.IndexFunc(configs, func(c client.Config) bool { return c.Name == name }); at >= 0 {
		return configs[at], true
	}
	return client.Config{}, false
}

// noSuchConfig says that a name is not among configs, and which is nearest.
func noSuchConfig(o configOwner, configs []client.Config, name string) string {
	text := fmt.Sprintf("%v has no setting %q", o, name)
	if near, distance := nearest(name, configNames(configs)); distance <= len(name)/3 {
		text += fmt.Sprintf("; did you mean %q?", near)
	}
	return text
}

func configNames(configs []client.Config) (names []string) {
	for _, c := range configs {
		names = append(names, c.Name)
	}
	return names
}

// completeKeys offers the names of an owner's settings.
func completeKeys(owner *configOwner) cobra.CompletionFunc {
	return completeFrom(func(ctx context.Context, admin *client.Admin) []string {
		configs, _ := owner.configs(ctx, admin)
		return configNames(configs)
	})
}

// withEquals makes a completion of keys one of the first half of KEY=VALUE.
func withEquals(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		keys, directive := complete(cmd, args, prefix)
		for i := range keys {
			keys[i] += "="
		}
		return keys, directive | cobra.ShellCompDirectiveNoSpace
	}
}

func configListCommand(connect *connectFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the settings that are set",
		Long: `List the settings that were set at run time on the cluster, or on what a flag names.
With --all, list every setting and where its value comes from. For the cluster, one node tells those that are not set.`,
		Example: `  klamm config list
  klamm config list --node 1 --all
  klamm config list --topic orders`,
		Args: cobra.NoArgs,
	}
	owner, all := addOwnerFlags(cmd), cmd.Flags().BoolP("all", "a", false, "also list those that are inherited")
	addJSONFlag(cmd)
	cmd.RunE = connect.run(func(cmd *cobra.Command, s *session, _ []string) error {
		configs, err := owner.listed(cmd.Context(), s.admin, *all)
		if err != nil {
			return err
		}
		if len(configs) == 0 {
			defer hint(cmd, "Nothing is set on %v. --all lists what it inherits.", owner)
		}
		rows := configRows(configs)
		return report(cmd, object{"configs": rows}, func(out io.Writer) error { return printConfigs(out, rows) })
	})
	return cmd
}

func configGetCommand(connect *connectFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get KEY",
		Short: "Print the value of one setting",
		Example: `  klamm config get message.max.bytes
  klamm config get retention.ms --topic orders`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one setting, as in: %s retention.ms --topic orders", cmd.CommandPath())
			}
			return nil
		},
	}
	owner := addOwnerFlags(cmd)
	addJSONFlag(cmd)
	cmd.ValidArgsFunction = firstArgument(completeKeys(owner))
	cmd.RunE = connect.run(func(cmd *cobra.Command, s *session, args []string) error {
		configs, err := owner.configs(cmd.Context(), s.admin)
		if err != nil {
			return err
		}
		config, ok := findConfig(configs, args[0])
		if !ok {
			return notFoundf("%s", noSuchConfig(*owner, configs, args[0]))
		}
		return report(cmd, newConfigRow(config), func(out io.Writer) error {
			if config.Sensitive { // A script must not take a placeholder for the value.
				return fmt.Errorf("%s is a secret, which no broker gives out", config.Name)
			}
			_, err := fmt.Fprintln(out, visible(config.Value))
			return err
		})
	})
	return cmd
}

// A configRow is a setting as it is shown.
type configRow struct {
	Name     string              `json:"name"`
	Value    *string             `json:"value"` // Nil for a secret.
	Source   client.ConfigSource `json:"source"`
	ReadOnly bool                `json:"read_only"`
	Secret   bool                `json:"secret"`
}

func newConfigRow(c client.Config) configRow {
	row := configRow{Name: c.Name, Source: c.Source, ReadOnly: c.ReadOnly, Secret: c.Sensitive}
	if !c.Sensitive {
		row.Value = &c.Value
	}
	return row
}

func configRows(configs []client.Config) (rows []configRow) {
	for _, c := range configs {
		rows = append(rows, newConfigRow(c))
	}
	return rows
}

func printConfigs(out io.Writer, rows []configRow) error {
	return printTable(out, "CONFIG\tVALUE\tSOURCE", func(table io.Writer) {
		for _, row := range rows {
			fmt.Fprintf(table, "%s\t%s\t%s\n", cell(row.Name), valueCell(row.Value), row.Source)
		}
	})
}

// valueCell takes nil for a secret.
func valueCell(value *string) string {
	if value == nil {
		return profile.Hidden
	}
	return cmp.Or(cell(*value), `""`)
}
