// Package cli is the klamm command. Results go to standard output, and logs and errors to standard
// error. The exit status is 0 on success and 1 on any failure, or 2 for the status of a cluster that is not healthy.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// Main runs the command that the process's arguments name, and returns the exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	if err := rootCommand().ExecuteContext(ctx); err != nil {
		lines := strings.Split(err.Error(), "\n")
		for i, line := range lines {
			lines[i] = visible(line) // It may quote a broker.
		}
		fmt.Fprintln(os.Stderr, "klamm:", strings.Join(lines, "\n"))
		if errors.Is(err, errUnhealthy) {
			return 2
		}
		return 1
	}
	return 0
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "klamm",
		Short:         "A broker that speaks the Kafka protocol",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(serveCommand(), produceCommand(), consumeCommand(), topicCommand(), clusterCommand(),
		userCommand(), aclCommand(), quotaCommand(), backupCommand(), restoreCommand(), logCommand())
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
