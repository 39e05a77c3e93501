package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
)

const (
	brokersVariable = "KLAMM_BROKERS"
	defaultBrokers  = "localhost:9092"
	// refusedTimeout is the default wait for a port that is closed, enough for a broker that was just started.
	refusedTimeout = time.Second
	// goodbyeTimeout is how long a command that has been told to stop may take to finish its work.
	goodbyeTimeout = 5 * time.Second
)

// connectFlags say how to reach a cluster.
type connectFlags struct {
	brokers                   string
	timeout                   time.Duration
	tls                       bool
	ca, cert, key, serverName string
}

func addConnectFlags(cmd *cobra.Command) *connectFlags {
	f, flags := new(connectFlags), cmd.PersistentFlags()
	flags.StringVarP(&f.brokers, "brokers", "b", "", "reach the cluster at `HOST:PORT`,... (default $"+brokersVariable+", or "+defaultBrokers+")")
	flags.DurationVar(&f.timeout, "connect-timeout", 5*time.Second, "wait this `DURATION` for a first answer; unless it is given, a closed port fails sooner")
	flags.BoolVar(&f.tls, "tls", false, "use TLS; each of the other --tls flags implies it")
	flags.StringVar(&f.ca, "tls-ca", "", "trust the authorities in this PEM `FILE`, not the system's")
	flags.StringVar(&f.cert, "tls-cert", "", "identify the client with the certificate in this PEM `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "read the certificate's private key from this PEM `FILE` (default: that of --tls-cert)")
	flags.StringVar(&f.serverName, "tls-server-name", "", "expect this `NAME` in the brokers' certificates")
	return f
}

// A session is a cluster that has been seen to answer.
type session struct {
	brokers    []string
	connection client.Connection
	logger     *slog.Logger
	timeout    time.Duration // For a cluster that is well to answer.
	admin      *client.Admin
}

// run turns a function that needs a cluster into a command's RunE.
func (f *connectFlags) run(use func(cmd *cobra.Command, s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		// The failures of the first contact end in one error, so they are not logged as well.
		var level slog.LevelVar
		level.Set(slog.LevelError + 1)
		s, err := f.open(cmd, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: &level})))
		if err != nil {
			return err
		}
		defer s.admin.Close()
		if err := s.probe(cmd.Context(), cmd.Flag("connect-timeout").Changed); err != nil {
			return err
		}
		level.Set(slog.LevelWarn)
		return use(cmd, s, args)
	}
}

func (f *connectFlags) open(cmd *cobra.Command, logger *slog.Logger) (*session, error) {
	if err := refuseEmpty(cmd, "brokers", "tls-ca", "tls-cert", "tls-key", "tls-server-name"); err != nil {
		return nil, err
	}
	if f.timeout <= 0 {
		return nil, errors.New("--connect-timeout must be above zero")
	}
	secure, err := f.tlsConfig()
	if err != nil {
		return nil, err
	}
	s := &session{connection: client.Connection{ClientID: "klamm-cli", TLS: secure}, logger: logger, timeout: f.timeout}
	for address := range strings.SplitSeq(cmp.Or(f.brokers, os.Getenv(brokersVariable), defaultBrokers), ",") {
		s.brokers = append(s.brokers, strings.TrimSpace(address))
	}
	if s.admin, err = client.NewAdmin(client.AdminConfig{Brokers: s.brokers, Connection: s.connection, Logger: logger}); err != nil {
		source := "--brokers"
		if f.brokers == "" {
			source = brokersVariable
		}
		return nil, errors.New(strings.Replace(err.Error(), "AdminConfig.Brokers", source, 1))
	}
	return s, nil
}

func (f *connectFlags) tlsConfig() (*tls.Config, error) {
	if !f.tls && cmp.Or(f.ca, f.cert, f.key, f.serverName) == "" {
		return nil, nil
	}
	config := &tls.Config{ServerName: f.serverName}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %q has no certificate in PEM form", f.ca)
		}
	}
	if f.cert == "" && f.key != "" {
		return nil, errors.New("--tls-key needs --tls-cert")
	}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// probe fails quickly if the cluster cannot be used, where the client itself would keep trying.
func (s *session) probe(ctx context.Context, patient bool) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	first, cancelFirst := context.WithTimeout(ctx, refusedTimeout)
	defer cancelFirst()
	cluster, err := s.admin.DescribeCluster(first)
	if errors.Is(err, client.ErrTimeout) && ctx.Err() == nil && (patient || !errors.Is(err, syscall.ECONNREFUSED)) {
		cluster, err = s.admin.DescribeCluster(ctx)
	}
	if err != nil {
		if cause, ok := errors.AsType[*client.ConnectionError](err); ok {
			if errors.Is(cause, syscall.ECONNREFUSED) {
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
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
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
