package memnet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

// withPair runs test in a bubble, with the two ends of a connection.
func withPair(t *testing.T, test func(t *testing.T, a, b net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		l := must(n.Listen("tcp", "localhost:0"))
		a := must(n.Dial(t.Context(), "tcp", l.Addr().String()))
		b := must(l.Accept())
		defer a.Close()
		defer b.Close()
		test(t, a, b)
	})
}

func TestBytesArriveInOrderBothWaysAtOnce(t *testing.T) {
	withPair(t, func(t *testing.T, a, b net.Conn) {
		want := make([]byte, 5*bufferBytes+17)
		must(rand.NewChaCha8([32]byte{}).Read(want))
		go func() { must(io.CopyN(b, b, int64(len(want)))) }()
		go func() { must(a.Write(want)) }()
		got := make([]byte, len(want))
		if _, err := io.ReadFull(a, got); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the echo differs; error %v", err)
		}
	})
}

func TestWriteWaitsOnlyWhenTheBufferIsFull(t *testing.T) {
	withPair(t, func(t *testing.T, a, b net.Conn) {
		must(a.Write(make([]byte, bufferBytes)))
		done := false
		go func() {
			must(a.Write([]byte{1}))
			done = true
		}()
		if synctest.Wait(); done {
			t.Fatal("a write to a full buffer returned")
		}
		must(b.Read(make([]byte, 1)))
		if synctest.Wait(); !done {
			t.Fatal("a read did not let the write finish")
		}
	})
}

func TestConcurrentWritesDoNotMix(t *testing.T) {
	withPair(t, func(t *testing.T, a, b net.Conn) {
		const writers, size = 4, 2 * bufferBytes
		for i := range byte(writers) {
			go func() { must(a.Write(bytes.Repeat([]byte{i}, size))) }()
		}
		got := make([]byte, size)
		for range writers {
			if must(io.ReadFull(b, got)); bytes.Count(got, got[:1]) != size {
				t.Error("two writes were interleaved")
			}
		}
	})
}

func TestCloseDeliversWhatWasWritten(t *testing.T) {
	withPair(t, func(t *testing.T, a, b net.Conn) {
		must(a.Write([]byte("last words")))
		wantErr(t, a.Close(), nil)
		if got := must(io.ReadAll(b)); string(got) != "last words" {
			t.Errorf("read %q", got)
		}
		wantErr(t, errOf(b.Write([]byte{1})), syscall.EPIPE)
		wantErr(t, errOf(a.Write([]byte{1})), net.ErrClosed)
		wantErr(t, errOf(a.Read(make([]byte, 1))), net.ErrClosed)
		wantErr(t, a.SetDeadline(time.Now()), net.ErrClosed)
		wantErr(t, a.Close(), net.ErrClosed)
	})
}

func TestCloseEndsTheWaitsOfBothEnds(t *testing.T) {
	large := make([]byte, 2*bufferBytes)
	for name, c := range map[string]struct {
		wait func(a, b net.Conn) error
		want error
	}{
		"own read":     {func(a, _ net.Conn) error { return errOf(a.Read(large)) }, net.ErrClosed},
		"own write":    {func(a, _ net.Conn) error { return errOf(a.Write(large)) }, net.ErrClosed},
		"peer's read":  {func(_, b net.Conn) error { return errOf(b.Read(large)) }, io.EOF},
		"peer's write": {func(_, b net.Conn) error { return errOf(b.Write(large)) }, syscall.EPIPE},
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, func(t *testing.T, a, b net.Conn) {
				time.AfterFunc(time.Hour, func() { a.Close() })
				wantErr(t, c.wait(a, b), c.want)
			})
		})
	}
}

func TestDeadlinesEndWaitsOnTime(t *testing.T) {
	withPair(t, func(t *testing.T, a, _ net.Conn) {
		start := time.Now()
		wantErr(t, a.SetDeadline(start.Add(time.Minute)), nil)
		var wg sync.WaitGroup
		wg.Go(func() {
			_, err := a.Read(make([]byte, 1))
			if ne, ok := errors.AsType[net.Error](err); !ok || !ne.Timeout() || time.Since(start) != time.Minute {
				t.Errorf("the read gave %v after %v", err, time.Since(start))
			}
		})
		n, err := a.Write(make([]byte, bufferBytes+1))
		if n != bufferBytes || !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(start) != time.Minute {
			t.Errorf("the write gave %d, %v after %v", n, err, time.Since(start))
		}
		wg.Wait()
	})
}

func TestDeadlineCanChangeDuringAWait(t *testing.T) {
	withPair(t, func(t *testing.T, a, b net.Conn) {
		start, buf := time.Now(), make([]byte, 1)
		setDeadline := func(at time.Time) { wantErr(t, a.SetReadDeadline(at), nil) }
		setDeadline(start.Add(2 * time.Second))
		time.AfterFunc(time.Second, func() { setDeadline(time.Time{}) })
		time.AfterFunc(time.Minute, func() { setDeadline(time.Unix(1, 0)) })
		wantErr(t, errOf(a.Read(buf)), os.ErrDeadlineExceeded)
		if waited := time.Since(start); waited != time.Minute {
			t.Errorf("the read ended after %v", waited)
		}
		must(b.Write(buf))
		wantErr(t, errOf(a.Read(buf)), os.ErrDeadlineExceeded) // Although there is data, as with a socket.
		setDeadline(time.Time{})
		wantErr(t, errOf(a.Read(buf)), nil)
	})
}

func TestAddressesAreLikeThoseOfTCP(t *testing.T) {
	n := New()
	l := must(n.Listen("tcp", ":9092"))
	client := must(n.Dial(t.Context(), "tcp", "10.0.0.7:9092"))
	server := must(l.Accept())
	if got := server.LocalAddr().(*net.TCPAddr).String(); got != "10.0.0.7:9092" || got != client.RemoteAddr().String() {
		t.Errorf("the server is at %v, and the client reached %v", got, client.RemoteAddr())
	}
	if server.RemoteAddr().String() != client.LocalAddr().String() {
		t.Errorf("the client is at %v, and the server sees %v", client.LocalAddr(), server.RemoteAddr())
	}
	wantErr(t, errOf(n.Listen("tcp", "localhost:9092")), syscall.EADDRINUSE)
	must(n.Listen("tcp", "127.0.0.1:9093"))
	must(n.Listen("tcp", "[::1]:9093"))
	wantErr(t, errOf(n.Listen("tcp", "0.0.0.0:9093")), syscall.EADDRINUSE)
	wantErr(t, errOf(n.Dial(t.Context(), "tcp", "10.0.0.7:9093")), syscall.ECONNREFUSED)
	if _, ok := errors.AsType[*net.DNSError](errOf(n.Dial(t.Context(), "tcp", "nowhere:1"))); !ok {
		t.Error("an unknown host is not a DNS error")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	wantErr(t, errOf(n.Dial(ctx, "tcp", "localhost:9092")), context.Canceled)
}

func TestClosedListenerRefusesAndFreesItsPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		l := must(n.Listen("tcp", "localhost:9092"))
		time.AfterFunc(time.Hour, func() { l.Close() })
		wantErr(t, errOf(l.Accept()), net.ErrClosed)
		wantErr(t, errOf(n.Dial(t.Context(), "tcp", "localhost:9092")), syscall.ECONNREFUSED)

		l = must(n.Listen("tcp", "localhost:9092"))
		unaccepted := must(n.Dial(t.Context(), "tcp", "localhost:9092"))
		wantErr(t, l.Close(), nil)
		wantErr(t, errOf(unaccepted.Read(make([]byte, 1))), io.EOF)
	})
}
