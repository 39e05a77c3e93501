package rig

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"time"
)

// Ports are drawn from below the range that systems give to outgoing
// connections, so that none of those takes a broker's port during a restart.
const firstPort, lastPort = 20000, 32000

// freeAddr returns a loopback address that nothing listens on.
func freeAddr() (addr string, err error) {
	for range 100 {
		addr = "127.0.0.1:" + strconv.Itoa(firstPort+rand.IntN(lastPort-firstPort))
		var l net.Listener
		if l, err = new(net.ListenConfig).Listen(context.Background(), "tcp", addr); err == nil {
			return addr, l.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

// awaitReady returns once addr answers a request. The pause between tries is
// 1% of the time so far: a quick start is timed finely, and a slow one does
// not compete with the polling.
func awaitReady(ctx context.Context, addr string, process *Process) error {
	for start := time.Now(); ; {
		err := ping(ctx, addr)
		if err == nil {
			return nil
		}
		select {
		case <-process.Done():
			return fmt.Errorf("it ended before it served: %s", process.cmd.ProcessState)
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		case <-time.After(max(200*time.Microsecond, time.Since(start)/100)):
		}
	}
}

// ping sends ApiVersions v0 and reads the reply. A connection alone proves
// nothing, because a broker may listen before it has recovered.
func ping(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	request := []byte{
		0, 0, 0, 10, // Size.
		0, 18, 0, 0, // API key and version.
		0, 0, 0, 1, // Correlation id.
		0, 0, // An empty client id.
	}
	if _, err := conn.Write(request); err != nil {
		return err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return err
	}
	_, err = io.CopyN(io.Discard, conn, int64(size))
	return err
}
