package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/cli/profile"
	"github.com/klamm-io/klamm/internal/console"
	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/node"
	"github.com/klamm-io/klamm/internal/web"
)

type consoleFlags struct {
	*connectFlags
	listen     string
	hosts      []string
	shareLogin bool
}

func consoleCommand() *cobra.Command {
	var f consoleFlags
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the web console for any Kafka cluster",
		Long: `Serve the web console for any Kafka cluster, until SIGTERM or Ctrl-C. "klamm serve" has one of its own.

If the cluster needs a login, each visitor gives one. Your own is not used unless you
give --share-login, which lets every user of this machine act as you.`,
		Example: `  klamm console --brokers kafka-1:9092
  klamm console --command-config client.properties --share-login`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.serve(cmd) },
	}
	f.connectFlags = addConnectFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "localhost:8080", "serve at `HOST:PORT`")
	flags.StringSliceVar(&f.hosts, "hosts", nil, "answer to these `NAMES`, besides localhost and IP addresses")
	flags.BoolVar(&f.shareLogin, "share-login", false, "ask visitors for no login, and act for them with yours; only on loopback")
	return cmd
}

func (f *consoleFlags) serve(cmd *cobra.Command) error {
	listener, err := f.check(cmd)
	if err != nil {
		return asUsage(err)
	}
	opts, err := f.reach(cmd)
	if err != nil {
		return err
	}
	if !config.IsLoopback(listener.Host) && len(opts.Mechanisms) > 0 {
		warn(cmd, "browsers send the console their passwords as they are; put it behind a proxy that has HTTPS")
	} else if !config.IsLoopback(listener.Host) {
		warn(cmd, "the cluster needs no login, so whoever reaches the console can read and write its records")
	}
	pages, err := console.New(opts)
	if err != nil {
		return err
	}
	defer pages.Close()
	listeners, err := node.Bind(listener)
	if err != nil {
		return err
	}
	server := web.Serve(listeners, nil, pages, opts.Logger)
	defer server.Close()
	fmt.Fprintf(cmd.OutOrStdout(), "the console is at %s\n", server.URL())
	<-cmd.Context().Done()
	return nil
}

// check returns where to listen.
func (f *consoleFlags) check(cmd *cobra.Command) (config.Listener, error) {
	host, portText, _ := net.SplitHostPort(f.listen)
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case err != nil:
		err = fmt.Errorf("cannot listen on %q; give a host and a port, such as localhost:8080", f.listen)
	case f.shareLogin && !config.IsLoopback(host):
		err = errors.New("--share-login would let other machines act as you; listen on localhost")
	case !f.shareLogin && profile.GivesLogin(cmd.Flags()):
		err = errors.New("visitors log in for themselves; leave out the --sasl and --oauth flags, or give --share-login")
	default:
		if err = web.CheckHostNames(f.hosts); err != nil {
			err = fmt.Errorf("--hosts %w", err)
		}
	}
	return config.Listener{Host: host, Port: int(port)}, err
}

// reach makes sure that the cluster answers, and finds out what login it wants.
func (f *consoleFlags) reach(cmd *cobra.Command) (opts console.Options, err error) {
	load := profile.LoadWithoutLogin
	if f.shareLogin {
		load = profile.Load
	}
	opts.Hosts, opts.Logger = f.hosts, newLogger(cmd.ErrOrStderr(), config.Logging{})
	s, err := f.open(cmd, load, opts.Logger, slog.New(slog.DiscardHandler))
	if err != nil {
		return opts, err
	}
	defer s.admin.Close()
	opts.Brokers, opts.Connection = s.brokers, s.connection
	err = s.reach(cmd.Context())
	if wanted, ok := errors.AsType[*client.LoginRequiredError](err); ok && !f.shareLogin {
		unwanted := func(name string) bool { return !slices.Contains(wanted.Mechanisms, name) }
		if opts.Mechanisms = slices.DeleteFunc(slices.Clone(sasl.Names), unwanted); len(opts.Mechanisms) > 0 {
			return opts, nil
		}
	}
	if err != nil {
		return opts, err
	}
	if secure := s.connection.TLS; !f.shareLogin && secure != nil && (len(secure.Certificates) > 0 || secure.GetClientCertificate != nil) {
		return opts, usageErrorf("the cluster knows you by your certificate, so every user of this machine could act as you; to allow that, give --share-login")
	}
	return opts, nil
}
