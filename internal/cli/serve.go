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
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/node"
)

func serveCommand() *cobra.Command {
	var (
		sources     = config.Sources{Env: os.Environ()}
		pairs, join []string
		usersFile   string
		nodes       int
		level       slog.Level
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker until SIGTERM or Ctrl-C. A member of a cluster first hands its
partitions to the others; a second signal stops it at once.

Settings have Kafka's names. Flags beat the variables KLAMM_*, KAFKA_CFG_* and KAFKA_*,
which beat the file. docs/configuration.md lists every setting.

Other users of a machine can read a command line, so give passwords and other secrets
in a file or a variable. --initial-users counts only in a cluster that has never had
users; after that, change them with klamm user.`,
		Example: `  klamm serve
  klamm serve --config server.properties
  klamm serve --data-dir /var/lib/klamm --listen 0.0.0.0:9092 --set num.partitions=6
  klamm serve --data-dir second --listen localhost:9093 --join localhost:9092
  klamm serve --set listeners=SASL_PLAINTEXT://localhost:9092 --initial-users users.txt
  klamm serve --nodes 3`,
		Args: checkServeArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if sources.Set, err = parsePairs(pairs); err != nil {
				return err
			}
			if len(join) > 0 {
				sources.Set["cluster.join"] = strings.Join(join, ",")
			}
			if usersFile != "" {
				sources.Set["sasl.scram.initial.users.file"] = usersFile
			}
			logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			addSpareProcessors()
			return serve(cmd.Context(), sources, nodes, node.Options{Logger: logger}, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&sources.File, "config", "", "read settings from a properties `FILE`")
	flags.StringArrayVar(&pairs, "set", nil, "give one setting as `KEY=VALUE`; may be repeated")
	flags.StringVar(&sources.DataDir, "data-dir", "", "keep data in `DIR` (default ./klamm-data)")
	flags.StringVar(&sources.Listen, "listen", "", "accept clients at `HOST:PORT` (default localhost:9092)")
	flags.StringArrayVar(&join, "join", nil, "become a member of the cluster that has a node at `HOST:PORT`; may be repeated")
	flags.StringVar(&usersFile, "initial-users", "", "give a new cluster the users in `FILE`, which has NAME=PASSWORD on each line")
	flags.IntVar(&nodes, "nodes", 1, "run a cluster of `N` nodes in this process, on consecutive ports, for trying things")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "log from this `LEVEL` up: debug, info, warn or error")
	return cmd
}

func checkServeArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return errors.New("serve takes no arguments; give a file with --config, and a setting with --set")
	}
	if join, _ := cmd.Flags().GetStringArray("join"); slices.Contains(join, "") {
		return errors.New("--join is empty; give the HOST:PORT of a node, or leave the flag out")
	}
	if cmd.Flags().Changed("join") && cmd.Flags().Changed("nodes") {
		return errors.New("--nodes makes a cluster of its own, so it cannot be used with --join")
	}
	return refuseEmpty(cmd, "config", "data-dir", "listen", "initial-users")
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

// A service is one node, or a cluster in this process.
type service interface {
	Done() <-chan struct{}
	Close() error
}

// serve runs nodes until ctx ends or one fails.
func serve(ctx context.Context, sources config.Sources, nodes int, opts node.Options, out io.Writer) error {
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
	running, greeting, err := start(ctx, sources, nodes, opts)
	if err != nil {
		if errors.Is(err, context.Cause(ctx)) {
			return nil // It was told to stop while it was starting.
		}
		return err
	}
	// One write, so that a script that sees the first line has them all. It serves whether or not anyone reads.
	_, _ = fmt.Fprintf(out, "%sdata is in %s\n", greeting, folder)
	select {
	case <-ctx.Done():
		opts.Logger.Info("stopping", "cause", context.Cause(ctx))
	case <-running.Done():
	}
	return running.Close()
}

// start returns what is then running, and the lines that say where.
func start(ctx context.Context, sources config.Sources, nodes int, opts node.Options) (service, string, error) {
	if nodes == 1 {
		n, err := node.Start(ctx, opts)
		if err != nil {
			return nil, "", err
		}
		return n, describeListeners(n) + describeMembership(n), nil
	}
	cluster, err := node.StartLocal(ctx, opts, sources, nodes)
	if err != nil {
		return nil, "", err
	}
	return cluster, fmt.Sprintf("klamm is listening on %s\nthese are the %d nodes of cluster %s\n",
		strings.Join(cluster.Addresses(), ","), nodes, visible(cluster.Nodes[0].ClusterID())), nil
}

func describeListeners(n *node.Node) string {
	if !n.Config().Broker {
		return fmt.Sprintf("klamm is listening on %s for other nodes, and serves no clients\n", joinAddrs(n.ControllerAddrs()))
	}
	var text strings.Builder
	fmt.Fprintf(&text, "klamm is listening on %s\n", joinAddrs(n.Addrs()))
	for _, l := range n.Config().Listeners {
		if !l.Controller && l.AdvertisedHost != "" && l.AdvertisedPort != 0 {
			advertised := net.JoinHostPort(l.AdvertisedHost, strconv.Itoa(l.AdvertisedPort))
			fmt.Fprintf(&text, "clients of %s are sent to %s\n", l.Name, advertised)
		}
	}
	if addrs := n.ControllerAddrs(); len(addrs) > 0 {
		fmt.Fprintf(&text, "its controller listens on %s\n", joinAddrs(addrs))
	}
	return text.String()
}

func joinAddrs(addrs []net.Addr) string {
	var texts []string
	for _, addr := range addrs {
		texts = append(texts, addr.String())
	}
	return strings.Join(texts, " and ")
}

// describeMembership says nothing of a lone node.
func describeMembership(n *node.Node) string {
	var ids []int32
	for member := range n.Image().Members() {
		ids = append(ids, member.NodeID)
	}
	slices.Sort(ids)
	if ids = slices.Compact(ids); len(ids) < 2 {
		return ""
	}
	cfg, role := n.Config(), "node"
	if !cfg.Controller {
		role = "broker"
	} else if !cfg.Broker {
		role = "controller"
	}
	return fmt.Sprintf("this is %s %d of cluster %s, which has %d nodes\n", role, cfg.NodeID, visible(n.ClusterID()), len(ids))
}
