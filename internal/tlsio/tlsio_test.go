package tlsio

import (
	"bytes"
	"crypto/tls"
	"crypto/x509/pkix"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/testcert"
)

// counted counts the writes to a socket, and their bytes.
type counted struct {
	net.Conn
	writes, bytes int
}

func (c *counted) Write(p []byte) (int, error) {
	c.writes++
	c.bytes += len(p)
	return c.Conn.Write(p)
}

// connect returns the two ends of a connection whose handshake is still to come, and the client's socket.
func connect(t *testing.T) (client, server *Conn, socket *counted) {
	ca := testcert.NewAuthority(t)
	leaf := ca.Issue(t, pkix.Name{CommonName: "broker"}, "broker")
	near, far := net.Pipe()
	socket = &counted{Conn: near}
	client = Client(socket, &tls.Config{RootCAs: ca.Pool(), ServerName: "broker", DynamicRecordSizingDisabled: true})
	server = Server(far, &tls.Config{Certificates: []tls.Certificate{leaf.TLS()}, SessionTicketsDisabled: true})
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server, socket
}

func TestPartsOfAnySizeArriveWholeInFullRecordsAndFewWrites(t *testing.T) {
	const recordOverhead = 22 // In TLS 1.3: a header, a type and a tag.
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	sizes := []int{0, 1, 100, recordBytes - 1, recordBytes, recordBytes + 1, 3 * recordBytes, batchBytes + 5}
	client, server, socket := connect(t)
	for round := range 60 {
		parts := make(net.Buffers, 1+random.IntN(5))
		for i := range parts {
			parts[i] = make([]byte, sizes[random.IntN(len(sizes))])
			_, _ = source.Read(parts[i])
		}
		parts = append(parts, []byte("end"))
		want := slices.Concat(parts...)
		socket.writes, socket.bytes = 0, 0
		written := make(chan error)
		go func() {
			if round%3 > 0 {
				written <- WriteBuffers(client, &parts)
				return
			}
			_, err := client.Write(want)
			written <- err
		}()
		got := make([]byte, len(want))
		_, readErr := io.ReadFull(server, got)
		if err := <-written; err != nil || readErr != nil || !bytes.Equal(got, want) {
			t.Fatalf("round %d: the bytes differ; write: %v, read: %v", round, err, readErr)
		}
		records := (len(want) + recordBytes - 1) / recordBytes
		if round > 0 && (socket.bytes != len(want)+records*recordOverhead || socket.writes > 1+records/15) {
			t.Errorf("%d bytes took %d on the wire, in %d writes", len(want), socket.bytes, socket.writes)
		}
	}
}

func TestCloseDoesNotWaitForAPeerThatDoesNotRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server, _ := connect(t)
		go func() { _ = server.Handshake() }()
		if err := client.Handshake(); err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		if err := client.Close(); err != nil || time.Since(start) > 0 {
			t.Errorf("Close took %v, and returned %v", time.Since(start), err)
		}
		if _, err := client.Write(make([]byte, batchBytes)); err == nil {
			t.Error("a write after Close succeeded")
		}
	})
}

func TestAReadTakesEveryWholeRecordThatHasArrivedAndWaitsForNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server, socket := connect(t)
		go func() { _ = server.Handshake() }()
		if err := client.Handshake(); err != nil {
			t.Fatal(err)
		}
		client.socket.hold()
		for _, word := range []string{"one ", "two ", "three"} {
			_, _ = io.WriteString(client, word)
		}
		records := client.socket.batch[:client.socket.filled]
		go func() {
			cut := len(records) - 3
			_, _ = socket.Write(records[:cut])
			_, _ = socket.Write(records[cut:])
		}()
		for _, want := range []string{"one two ", "three"} {
			got := make([]byte, 100)
			if n, err := server.Read(got); err != nil || string(got[:n]) != want {
				t.Fatalf("read %q, %v; want %q", got[:n], err, want)
			}
		}
	})
}
