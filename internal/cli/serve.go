package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/node"
)

func serveCommand() *cobra.Command {
	var (
		sources = config.Sources{Env: os.Environ()}
		pairs   []string
		level   slog.Level
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker until SIGTERM or Ctrl-C.

Settings have Kafka's names. Flags beat the variables KLAMM_*, KAFKA_CFG_* and KAFKA_*,
which beat the file. docs/configuration.md lists every setting.`,
		Example: `  klamm serve
  klamm serve --config server.properties
  klamm serve --data-dir /var/lib/klamm --listen 0.0.0.0:9092 --set num.partitions=6`,
		Args: checkServeArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if sources.Set, err = parsePairs(pairs); err != nil {
				return err
			}
			logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			addSpareProcessors()
			return serve(cmd.Context(), sources, node.Options{Logger: logger}, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&sources.File, "config", "", "read settings from a properties `FILE`")
	flags.StringArrayVar(&pairs, "set", nil, "give one setting as `KEY=VALUE`; may be repeated")
	flags.StringVar(&sources.DataDir, "data-dir", "", "keep data in `DIR` (default ./klamm-data)")
	flags.StringVar(&sources.Listen, "listen", "", "accept clients at `HOST:PORT` (default localhost:9092)")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "log from this `LEVEL` up: debug, info, warn or error")
	return cmd
}

func checkServeArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return errors.New("serve takes no arguments; give a file with --config, and a setting with --set")
	}
	return refuseEmpty(cmd, "config", "data-dir", "listen")
}

// addSpareProcessors keeps a small machine's cores busy during syncs. A goroutine that waits in a system call holds on
// to one of Go's processors until the runtime notices, and with only one or two, requests wait that out.
func addSpareProcessors() {
	if cores := runtime.GOMAXPROCS(0); cores < 4 && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(cores + 2)
	}
}

func parsePairs(pairs []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return nil, errors.New("--set takes KEY=VALUE, such as --set num.partitions=6") // The text may hold a secret.
		}
		settings[key] = value
	}
	return settings, nil
}

// serve runs a node until ctx ends or the node fails.
func serve(ctx context.Context, sources config.Sources, opts node.Options, out io.Writer) error {
	cfg, notices, err := config.Load(sources)
	if err != nil {
		return err
	}
	for _, notice := range notices {
		notice.Log(ctx, opts.Logger)
	}
	folder, err := filepath.Abs(cfg.LogDir)
	if err != nil {
		return fmt.Errorf("find the data folder: %w", err)
	}
	opts.Config = cfg
	n, err := node.Start(ctx, opts)
	if err != nil {
		if errors.Is(err, context.Cause(ctx)) {
			return nil // It was told to stop while it was starting.
		}
		return err
	}
	announce(out, n, cfg, folder)
	select {
	case <-ctx.Done():
		opts.Logger.Info("stopping", "cause", context.Cause(ctx))
	case <-n.Done():
	}
	return n.Close()
}

// announce tells where the node is. It is one write, so a script that sees the first line has them all.
func announce(out io.Writer, n *node.Node, cfg *config.Config, folder string) {
	var addrs []string
	for _, addr := range n.Addrs() {
		addrs = append(addrs, addr.String())
	}
	text := fmt.Appendf(nil, "klamm is listening on %s\n", strings.Join(addrs, " and "))
	for _, l := range cfg.Listeners {
		if l.AdvertisedHost != "" && l.AdvertisedPort != 0 {
			advertised := net.JoinHostPort(l.AdvertisedHost, strconv.Itoa(l.AdvertisedPort))
			text = fmt.Appendf(text, "clients of %s are sent to %s\n", l.Name, advertised)
		}
	}
	text = fmt.Appendf(text, "data is in %s\n", folder)
	_, _ = out.Write(text) // The node serves whether or not anyone reads this.
}
