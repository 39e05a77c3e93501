package transport_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/transport"
)

func keepReply(call *transport.Call, reply *[]byte) *transport.Call {
	call.KeepReply = true
	call.Decode = func(b []byte) (time.Duration, error) {
		*reply = b
		return 0, nil
	}
	return call
}

func TestFramesHaveKafkasLayout(t *testing.T) {
	inBubble(t, transport.Config{ClientID: "me"}, func(w *world) {
		var requests []string
		to := w.kafkaPeer(func(conn net.Conn) {
			for _, reply := range []string{"plain", "\x01\x07\x02xxtagged"} {
				req := readRequest(conn)
				requests = append(requests, string(req))
				_, _ = conn.Write(replyTo(req, []byte(reply)))
			}
		})
		var plain, tagged []byte
		w.must(<-w.send(to, keepReply(opaqueCall([]byte("a"), nil, []byte("b")), &plain)))
		w.must(<-w.send(to, keepReply(&transport.Call{Version: 9, Body: [][]byte{[]byte("c")}}, &tagged)))
		want := []string{"\x00\x00\x00\x03\x00\x00\x00\x01\x00\x02meab", "\x00\x00\x00\x09\x00\x00\x00\x02\x00\x02me\x00c"}
		if !slices.Equal(requests, want) || string(plain) != "plain" || string(tagged) != "tagged" {
			w.Fatalf("sent %q, and got %q and %q", requests, plain, tagged)
		}
	})
}

func TestRepliesArePutTogetherHoweverTheyAreCut(t *testing.T) {
	for _, piece := range []int{1, 3, 11, 1000} {
		inBubble(t, transport.Config{}, func(w *world) {
			bodies := []string{"one", "", "three"}
			to := w.kafkaPeer(func(conn net.Conn) {
				var stream []byte
				for _, body := range bodies {
					stream = append(stream, replyTo(readRequest(conn), []byte(body))...)
				}
				for part := range slices.Chunk(stream, piece) {
					_, _ = conn.Write(part)
					time.Sleep(time.Millisecond)
				}
				drain(conn)
			})
			var got []string
			var last <-chan error
			for range bodies {
				call := opaqueCall()
				call.Decode = func(reply []byte) (time.Duration, error) {
					got = append(got, string(reply))
					return 0, nil
				}
				last = w.send(to, call)
			}
			if err := <-last; err != nil || !slices.Equal(got, bodies) {
				w.Fatalf("in pieces of %d: got %q, %v", piece, got, err)
			}
		})
	}
}

func TestKeptReplyHasABufferOfItsOwnSize(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		to := w.kafkaPeer(func(conn net.Conn) {
			for i, size := range []int{10, 1 << 20, 10} {
				_, _ = conn.Write(replyTo(readRequest(conn), bytes.Repeat([]byte{byte(i)}, size)))
			}
		})
		replies := make([][]byte, 3)
		for i := range replies {
			w.must(<-w.send(to, keepReply(opaqueCall(), &replies[i])))
		}
		for i, reply := range replies {
			if len(reply) == 0 || cap(reply) != len(reply) || bytes.Count(reply, []byte{byte(i)}) != len(reply) {
				w.Errorf("reply %d has length %d and capacity %d, or was overwritten", i, len(reply), cap(reply))
			}
		}
	})
}

func TestDamagedReplyClosesTheConnection(t *testing.T) {
	withSize := func(size int32) func([]byte) []byte {
		return func([]byte) []byte { return binary.BigEndian.AppendUint32(nil, uint32(size)) }
	}
	for name, c := range map[string]struct {
		damage    func(frame []byte) []byte
		words     string
		permanent bool
	}{
		"negative length": {damage: withSize(-1), words: "claims to have -1 bytes"},
		"tiny length":     {damage: withSize(3), words: "claims to have 3 bytes"},
		"huge length":     {damage: withSize(1<<31 - 1), words: "the limit is 5000"},
		"real reply above the limit": {
			damage: func(f []byte) []byte { return append(withSize(5001)(nil), f[4:]...) },
			words:  "raise MaxReplyBytes", permanent: true,
		},
		"wrong id":     {damage: func(f []byte) []byte { f[7]++; return f }, words: "correlation id 2"},
		"short header": {damage: func(f []byte) []byte { return append(withSize(4)(nil), f[4:8]...) }, words: "cut short"},
		"short body":   {damage: func(f []byte) []byte { return append(withSize(12)(nil), f[4:16]...) }, words: "damaged Metadata"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, transport.Config{MaxReplyBytes: 5000}, func(w *world) {
				w.onMetadata(func(call *clienttest.Call) {
					call.Sleep(time.Second)
					call.Send(c.damage(call.Frame(call.Serve())))
					call.Hang()
				})
				to, first := w.connected(0), make(chan error)
				go func() { first <- w.ask(to) }()
				synctest.Wait()
				second := w.send(to, metadataCall())
				err := <-first
				w.wantError(err, to, transport.StepReceive, transport.ErrProtocol, c.words)
				if transport.Retriable(err) == c.permanent || !transport.Retriable(<-second) {
					w.Errorf("Retriable is wrong for %v, or for the call behind it", err)
				}
				w.onMetadata(func(*clienttest.Call) {})
				w.mustAsk(to)
				if got := w.brokers.Traffic().Accepted; got != 2 {
					w.Errorf("made %d connections, want 2", got)
				}
			})
		})
	}
}

func TestStreamThatEndsInsideAFrameYieldsNoReply(t *testing.T) {
	for cut := range 12 {
		inBubble(t, transport.Config{}, func(w *world) {
			to := w.kafkaPeer(func(conn net.Conn) {
				req := readRequest(conn)
				time.Sleep(time.Second)
				_, _ = conn.Write(replyTo(req, []byte("body"))[:cut])
			})
			var reply []byte
			err := <-w.send(to, keepReply(opaqueCall(), &reply))
			w.wantError(err, to, transport.StepReceive, nil, "closed the connection")
			if reply != nil || !transport.MaybeSent(err) {
				w.Fatalf("cut at %d: got reply %q and %v", cut, reply, err)
			}
		})
	}
}

func TestReplyThatNobodyAskedForClosesTheConnection(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		to := w.kafkaPeer(func(conn net.Conn) {
			_, _ = conn.Write(replyTo(make([]byte, 8), nil))
			drain(conn)
		})
		_, _ = w.Ready(to, nil)
		w.wantError(w.disconnects()[0], to, transport.StepIdle, transport.ErrProtocol, "no request was waiting")
	})
}

// On loopback, so that the first part of each frame goes by writev and the rest by the writer.
func TestLargeFramesArriveWholeThroughSmallSocketBuffers(t *testing.T) {
	w := newWorld(t, nil, transport.Config{SendBufferBytes: 16 << 10})
	to := w.kafkaPeer(func(conn net.Conn) {
		for req := readRequest(conn); req != nil; req = readRequest(conn) {
			_, _ = conn.Write(replyTo(req, req[10+len("klamm"):]))
		}
	})
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	shapes := []struct{ total, part int }{{1 << 20, 1 << 20}, {10, 1}, {3000, 1}, {1 << 20, 700}, {1 << 19, 50_000}}
	replies, outcomes := make([][]byte, len(shapes)), make([]<-chan error, len(shapes))
	for i, shape := range shapes {
		parts := slices.Collect(slices.Chunk(data[:shape.total], shape.part))
		outcomes[i] = w.send(to, keepReply(opaqueCall(parts...), &replies[i]))
	}
	for i, shape := range shapes {
		if err := <-outcomes[i]; err != nil || !bytes.Equal(replies[i], data[:shape.total]) {
			t.Errorf("%+v: got %d bytes back, or other bytes, and %v", shape, len(replies[i]), err)
		}
	}
}

// echo answers requests of under 100 bytes, without allocating.
func echo(conn net.Conn) {
	buf, reply := make([]byte, 100), []byte{0, 0, 0, 4, 0, 0, 0, 0}
	for {
		if _, err := io.ReadAtLeast(conn, buf, 12); err != nil {
			return
		}
		copy(reply[4:], buf[8:])
		_, _ = conn.Write(reply)
	}
}

func TestRequestAndReplyAllocateNothing(t *testing.T) {
	w := newWorld(t, nil, transport.Config{})
	to, call := w.kafkaPeer(echo), opaqueCall([]byte("one"), []byte("two"))
	done, wake := w.send(to, call), make(chan struct{}, 1)
	allocations := testing.AllocsPerRun(200, func() {
		w.must(<-done)
		for ok, _ := w.Ready(to, wake); !ok; ok, _ = w.Ready(to, wake) {
			<-wake
		}
		if err := w.Send(to, call); err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 {
		t.Errorf("a request takes %v allocations", allocations)
	}
}

func FuzzReply(f *testing.F) {
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.Fetch, kmsg.Metadata, kmsg.JoinGroup, kmsg.ApiVersions} {
		resp := key.Response()
		resp.SetVersion(resp.MaxVersion())
		f.Add(uint8(key), uint8(resp.MaxVersion()), uint8(2), resp.AppendTo([]byte{0}))
	}
	f.Add(uint8(3), uint8(9), uint8(2), []byte("\xff\xff\xff\xff\x0f"))
	f.Add(uint8(3), uint8(4), uint8(1), []byte("\x00\x00\x00\x08\x00\x00\x00\x01\x7f\xff\xff\xff"))
	f.Add(uint8(3), uint8(4), uint8(0), replyTo(make([]byte, 8), versionsReply()))
	f.Fuzz(func(t *testing.T, key, version, depth uint8, data []byte) {
		req := kmsg.RequestForKey(int16(key))
		if req == nil {
			return
		}
		inBubble(t, transport.Config{MaxReplyBytes: 1 << 20}, func(w *world) {
			// The data stands for all that the peer says, all after set-up, or the body of the reply.
			peer := []func(func(net.Conn)) transport.Target{w.peer, w.kafkaPeer, w.kafkaPeer}[depth%3]
			to := peer(func(conn net.Conn) {
				if req := readRequest(conn); req != nil && depth%3 == 2 {
					_, _ = conn.Write(replyTo(req, data))
				} else {
					_, _ = conn.Write(data)
				}
			})
			// A peer that hangs up after set-up, before the request has left, is dialled again for as long as this lasts.
			ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
			defer cancel()
			resp, err := w.Do(ctx, to, transport.Request{Request: req, Max: int16(version)})
			if (resp == nil) == (err == nil) || errors.Is(err, transport.ErrTimeout) || err != nil && strings.Contains(err.Error(), "panic: ") {
				w.Fatalf("got %v, %v", resp, err)
			}
		})
	})
}
