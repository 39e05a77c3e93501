package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/cli/profile"
)

const (
	// refusedTimeout is the default wait for a port that is closed, enough for a broker that was just started.
	refusedTimeout = time.Second
	// goodbyeTimeout is how long a command that has been told to stop may take to finish its work.
	goodbyeTimeout = 5 * time.Second
)

// connectFlags say how to reach a cluster. Package profile has most of them.
type connectFlags struct{ timeout time.Duration }

func addConnectFlags(cmd *cobra.Command) *connectFlags {
	f, flags := new(connectFlags), cmd.PersistentFlags()
	profile.AddFlags(flags)
	completeFlag(cmd, "profile", completeProfiles)
	flags.DurationVar(&f.timeout, "connect-timeout", 5*time.Second, "wait this `DURATION` for a first answer; unless it is given, a closed port fails sooner")
	return f
}

// parentCommand returns a command that only holds others, which all reach a cluster.
func parentCommand(name, short string) (*cobra.Command, *connectFlags) {
	cmd := &cobra.Command{Use: name, Short: short}
	return cmd, addConnectFlags(cmd)
}

// A session is a cluster that has been seen to answer.
type session struct {
	profile    string // Its name, if one is in use.
	brokers    []string
	connection client.Connection
	logger     *slog.Logger
	timeout    time.Duration // For a cluster that is well to answer.
	patient    bool          // The timeout was given, and so holds for a closed port too.
	admin      *client.Admin
}

// name tells a person which cluster this is.
func (s *session) name() string {
	if s.profile != "" {
		return fmt.Sprintf("profile %q (%s)", s.profile, strings.Join(s.brokers, ","))
	}
	return strings.Join(s.brokers, ",")
}

// sessionKey finds a command's session in its context.
type sessionKey struct{}

// run turns a function that needs a cluster into a command's RunE.
func (f *connectFlags) run(use func(cmd *cobra.Command, s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		// The failures of the first contact end in one error, so they are not logged as well.
		var level slog.LevelVar
		level.Set(slog.LevelError + 1)
		logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: &level}))
		s, err := f.open(cmd, profile.Load, logger, logger)
		if err != nil {
			return err
		}
		defer s.admin.Close()
		if err := s.reach(cmd.Context()); err != nil {
			return err
		}
		cmd.SetContext(context.WithValue(cmd.Context(), sessionKey{}, s))
		level.Set(slog.LevelWarn)
		return withAdvice(use(cmd, s, args))
	}
}

// A profileLoader is [profile.Load] or [profile.LoadWithoutLogin].
type profileLoader func(*pflag.FlagSet, []string, profile.Store, profile.Secrets, *slog.Logger) (profile.Profile, error)

// open returns the session that the flags ask for, which has yet to reach its cluster.
func (f *connectFlags) open(cmd *cobra.Command, load profileLoader, tlsLogger, clientLogger *slog.Logger) (*session, error) {
	if f.timeout <= 0 {
		return nil, usageErrorf("--connect-timeout must be above zero")
	}
	p, err := load(cmd.Flags(), os.Environ(), profile.UserStore(), secretsOf(cmd), tlsLogger)
	if err != nil {
		return nil, asUsage(err)
	}
	s, err := newSession(p, clientLogger)
	if err == nil {
		s.timeout, s.patient = f.timeout, cmd.Flag("connect-timeout").Changed
	}
	return s, err
}

// openSession is for commands that have no --connect-timeout.
func openSession(cmd *cobra.Command, secrets profile.Secrets, logger *slog.Logger) (*session, error) {
	p, err := profile.Load(cmd.Flags(), os.Environ(), profile.UserStore(), secrets, logger)
	if err != nil {
		return nil, err
	}
	return newSession(p, logger)
}

func newSession(p profile.Profile, logger *slog.Logger) (_ *session, err error) {
	s := &session{profile: p.Name, brokers: p.Brokers, connection: p.Connection, logger: logger}
	if s.admin, err = client.NewAdmin(client.AdminConfig{Brokers: s.brokers, Connection: s.connection, Logger: logger}); err != nil {
		status := exitUsage
		if _, noHost := errors.AsType[*net.DNSError](err); noHost {
			status = exitUnreachable
		}
		return nil, withStatus(status, errors.New(strings.Replace(err.Error(), "AdminConfig.Brokers", p.BrokersOrigin, 1)))
	}
	return s, nil
}

func secretsOf(cmd *cobra.Command) profile.Secrets {
	return profile.Secrets{Context: cmd.Context(), Stdin: os.Stdin, Stderr: os.Stderr}
}

// reach is probe, with an error that is fit to end a command.
func (s *session) reach(ctx context.Context) error {
	err := s.probe(ctx)
	if err == nil {
		return nil
	}
	if s.profile != "" {
		err = fmt.Errorf("profile %q: %w", s.profile, err)
	}
	return withStatus(connectionStatus(err), withAdvice(err))
}

// probe fails quickly if the cluster cannot be used, where the client itself would keep trying.
func (s *session) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	first, cancelFirst := context.WithTimeout(ctx, refusedTimeout)
	defer cancelFirst()
	cluster, err := s.admin.DescribeCluster(first)
	hopeless := errors.Is(err, syscall.ECONNREFUSED) || remedyFor(err) != ""
	if errors.Is(err, client.ErrTimeout) && ctx.Err() == nil && (s.patient || !hopeless) {
		cluster, err = s.admin.DescribeCluster(ctx)
	}
	if err != nil {
		if cause, ok := errors.AsType[*client.ConnectionError](err); ok {
			if errors.Is(cause, syscall.ECONNREFUSED) && remedyFor(cause) == "" { // It may be an issuer that is down.
				return fmt.Errorf(`cannot reach the cluster: %w; start a broker with "klamm serve", or name one with --brokers`, cause)
			}
			return fmt.Errorf("cannot reach the cluster: %w", cause)
		}
		return fmt.Errorf("no answer from %s; check --brokers, or raise --connect-timeout: %w", strings.Join(s.brokers, ","), err)
	}
	return s.probeAdvertised(ctx, cluster.Brokers[:min(len(cluster.Brokers), 3)])
}

// probeAdvertised succeeds once any of the brokers answers at the address that it gives to clients.
func (s *session) probeAdvertised(ctx context.Context, brokers []client.BrokerInfo) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan error)
	for _, b := range brokers {
		go func() {
			_, err := s.admin.RequestBroker(ctx, b.ID, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
			if err != nil {
				err = fmt.Errorf("the cluster answered, but sends its clients to %q, which did not: %w; check its advertised.listeners", b.Address, err)
			}
			answers <- err
		}()
	}
	reached := false
	for range brokers {
		if err = <-answers; err == nil {
			reached = true
			cancel()
		}
	}
	if reached {
		return nil
	}
	return err
}

// warnOfOutages says when a client loses the whole cluster, which it rides out in silence.
func warnOfOutages(cmd *cobra.Command, stats func() client.NetworkStats) (stop func()) {
	ctx, cancel := context.WithCancel(cmd.Context())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		var failed int64
		for warned := false; ; {
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
				return
			}
			now := stats().Connections
			if now.Open == 0 && now.Failed > failed && !warned {
				cmd.PrintErrln("klamm: no broker can be reached; still trying")
				warned = true
			}
			failed, warned = now.Failed, warned && now.Open == 0
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// refuseEmpty fails if one of the flags was given an empty value. That most likely comes from a shell
// variable that is not set, and falling back to the default would act on the wrong thing.
func refuseEmpty(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return usageErrorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}

// lingering returns a context that ends a little after ctx does.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(goodbyeTimeout, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}
