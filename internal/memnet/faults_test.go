package memnet

import (
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

const serverAddr = "127.0.0.1:9092"

// twoHosts is a connection from a client on machine "c" to a server on machine "s".
type twoHosts struct {
	*Network
	t                      *testing.T
	clientHost, serverHost *Host
	client, server         net.Conn
}

func withHosts(t *testing.T, test func(h twoHosts)) {
	synctest.Test(t, func(t *testing.T) {
		h := twoHosts{Network: New(), t: t}
		h.clientHost, h.serverHost = h.Boot("c"), h.Boot("s")
		l := must(h.serverHost.Listen("tcp", serverAddr))
		h.client = must(h.clientHost.Dial(t.Context(), "tcp", serverAddr))
		h.server = must(l.Accept())
		test(h)
	})
}

// wantRead reads for up to a second.
func (h twoHosts) wantRead(c net.Conn, want string, wantEnd error) {
	h.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(time.Second))
	got, err := io.ReadAll(c)
	if string(got) != want {
		h.t.Errorf("read %q, want %q", got, want)
	}
	wantErr(h.t, err, wantEnd)
}

func (h twoHosts) wantDial(want error) {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
	defer cancel()
	wantErr(h.t, errOf(h.clientHost.Dial(ctx, "tcp", serverAddr)), want)
}

func say(c net.Conn, words string) { must(io.WriteString(c, words)) }

func TestCutHoldsOneDirectionUntilItHeals(t *testing.T) {
	withHosts(t, func(h twoHosts) {
		say(h.client, "before")
		h.Cut("c", "s")
		say(h.client, "after")
		say(h.server, "back")
		h.wantRead(h.client, "back", os.ErrDeadlineExceeded)
		h.client.Close()
		h.wantRead(h.server, "before", os.ErrDeadlineExceeded)
		say(h.server, "unaware")
		h.wantDial(context.DeadlineExceeded)
		time.AfterFunc(time.Second/2, func() { h.Heal("c", "s") })
		h.wantDial(nil)
		h.wantRead(h.server, "after", nil)
	})
}

func TestResetDropsWhatWasHeld(t *testing.T) {
	withHosts(t, func(h twoHosts) {
		h.Cut("s", "c")
		say(h.server, "held")
		h.wantDial(context.DeadlineExceeded)
		h.Reset("c", "s")
		h.Heal("s", "c")
		h.wantRead(h.client, "", syscall.ECONNRESET)
		h.wantRead(h.server, "", syscall.ECONNRESET)
	})
}

func TestDelayKeepsTheOrder(t *testing.T) {
	withHosts(t, func(h twoHosts) {
		h.Delay("c", "s", 1500*time.Millisecond)
		say(h.client, "slow")
		h.Delay("c", "s", 0)
		say(h.client, "fast")
		h.wantRead(h.server, "", os.ErrDeadlineExceeded)
		h.wantRead(h.server, "slowfast", os.ErrDeadlineExceeded)

		h.Delay("s", "c", time.Millisecond)
		start := time.Now()
		if h.wantDial(nil); time.Since(start) != time.Millisecond {
			h.t.Errorf("a dial took %v", time.Since(start))
		}
	})
}

func TestPausedHostIsSilentButTakesConnections(t *testing.T) {
	withHosts(t, func(h twoHosts) {
		h.serverHost.Pause()
		say(h.client, "ping")
		say(h.server, "pong")
		h.wantDial(nil)
		h.wantRead(h.server, "", os.ErrDeadlineExceeded)
		h.wantRead(h.client, "", os.ErrDeadlineExceeded)
		h.serverHost.Resume()
		h.wantRead(h.server, "ping", os.ErrDeadlineExceeded)
		h.wantRead(h.client, "pong", os.ErrDeadlineExceeded)
	})
}

func TestKilledHostResetsAndRefuses(t *testing.T) {
	withHosts(t, func(h twoHosts) {
		say(h.server, "last words")
		h.serverHost.Kill()
		h.wantRead(h.client, "last words", syscall.ECONNRESET)
		h.wantDial(syscall.ECONNREFUSED)
		h.Cut("s", "c")
		h.wantDial(context.DeadlineExceeded)
		h.Heal("s", "c")
		wantErr(h.t, errOf(h.serverHost.Listen("tcp", serverAddr)), net.ErrClosed)
		must(h.Boot("s").Listen("tcp", serverAddr))
		h.wantDial(nil)
		wantErr(h.t, errOf(h.serverHost.Dial(h.t.Context(), "tcp", serverAddr)), net.ErrClosed)
	})
}

func TestLossOfPowerIsSilenceAndThenAReset(t *testing.T) {
	for name, nudge := range map[string]func(twoHosts){
		"at a write":        func(h twoHosts) { say(h.client, "hello?") },
		"at the keep-alive": func(twoHosts) { time.Sleep(keepAlive) },
	} {
		t.Run(name, func(t *testing.T) {
			withHosts(t, func(h twoHosts) {
				h.serverHost.PowerOff()
				time.Sleep(time.Hour)
				h.wantDial(context.DeadlineExceeded)
				h.Boot("s")
				h.wantDial(syscall.ECONNREFUSED)
				h.wantRead(h.client, "", os.ErrDeadlineExceeded)
				nudge(h)
				h.wantRead(h.client, "", syscall.ECONNRESET)
			})
		})
	}
}
