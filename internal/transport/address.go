package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// resolveTimeout bounds CheckResolvable, which runs in constructors.
const resolveTimeout = 2 * time.Second

// CheckAddresses refuses a bootstrap list that is empty, or has an entry that is not host:port.
func CheckAddresses(addresses []string) error {
	if len(addresses) == 0 {
		return errors.New(`needs at least one address, such as "localhost:9092"`)
	}
	for _, address := range addresses {
		host, port, err := net.SplitHostPort(address)
		number, _ := strconv.ParseUint(port, 10, 32)
		switch {
		case strings.Contains(address, "://"):
			return fmt.Errorf("%q must be host:port, with no scheme", address)
		case strings.Contains(address, ","):
			return fmt.Errorf("%q must be one host:port; give each address an entry of its own", address)
		case err != nil || host == "" || strings.ContainsAny(host, " \t\r\n/"):
			return fmt.Errorf(`%q must be host:port, such as "localhost:9092"`, address)
		case number < 1 || number > 65535:
			return fmt.Errorf("%q must have a port from 1 to 65535", address)
		}
	}
	return nil
}

// CheckResolvable refuses a bootstrap list in which no host exists. A resolver that is slow or
// failing proves nothing, so the list then passes.
func CheckResolvable(addresses []string, lookUp func(ctx context.Context, host string) ([]string, error)) error {
	hosts := make([]string, len(addresses))
	for i, address := range addresses {
		hosts[i], _, _ = net.SplitHostPort(address)
		if _, err := netip.ParseAddr(hosts[i]); err == nil {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	var err error
	for _, host := range hosts {
		_, err = lookUp(ctx, host)
		if dns, ok := errors.AsType[*net.DNSError](err); !ok || !dns.IsNotFound {
			return nil
		}
	}
	return fmt.Errorf("no host in %q exists: %w", addresses, err)
}
