package wire

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// everyRequest yields an empty request of each API at each version.
func everyRequest() iter.Seq2[RequestHeader, kmsg.Request] {
	return func(yield func(RequestHeader, kmsg.Request) bool) {
		for key := range int16(kmsg.MaxKey + 1) {
			req := kmsg.RequestForKey(key)
			for version := int16(0); req != nil && version <= req.MaxVersion(); version++ {
				req.SetVersion(version)
				// ControlledShutdown v0, which no broker of today serves, has a header of its own.
				if key == kmsg.ControlledShutdown.Int16() && version == 0 {
					continue
				}
				if !yield(RequestHeader{key, version, 7}, req) {
					return
				}
			}
		}
	}
}

func requestFrame(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("tester")).AppendRequest(nil, req, 7)[lengthBytes:]
}

func TestEveryRequestIsParsedAndItsReplyFramed(t *testing.T) {
	for want, req := range everyRequest() {
		h, clientID, body, err := ParseRequest(requestFrame(req))
		if err != nil || h != want || string(clientID) != "tester" || !bytes.Equal(body, req.AppendTo(nil)) {
			t.Fatalf("%+v parsed as %+v, %q, %x, %v", want, h, clientID, body, err)
		}
		decoded, err := DecodeRequest(h, body)
		if err != nil || !bytes.Equal(decoded.AppendTo(nil), body) {
			t.Fatalf("%+v decoded as %+v, %v", h, decoded, err)
		}
		var b Buffer
		resp := req.ResponseKind()
		b.AppendReply(h, resp)
		b.AppendReply(h, resp)
		if want := bytes.Repeat(replyFrame(7, resp), 2); !bytes.Equal(b.Bytes(), want) {
			t.Fatalf("two replies to %+v are %x, want %x", h, b.Bytes(), want)
		}
	}
}

func TestApiVersionsFromTheFutureIsAnsweredAtV0(t *testing.T) {
	// A null client id, one tagged field, and a body.
	h, clientID, body, err := ParseRequest([]byte{0, 18, 0, 127, 0, 0, 0, 9, 0xff, 0xff, 1, 5, 2, 'h', 'i', 42})
	if err != nil || len(clientID) != 0 || !bytes.Equal(body, []byte{42}) {
		t.Fatalf("got %q, %x, %v", clientID, body, err)
	}
	var b Buffer
	b.AppendReply(h, &kmsg.ApiVersionsResponse{ErrorCode: 35})
	if want := []byte{0, 0, 0, 10, 0, 0, 0, 9, 0, 35, 0, 0, 0, 0}; !bytes.Equal(b.Bytes(), want) {
		t.Errorf("the reply is %x, want %x", b.Bytes(), want)
	}
}

func TestShortHeaderIsMalformed(t *testing.T) {
	req := &kmsg.MetadataRequest{Version: 12}
	frame := requestFrame(req)
	for n := range len(frame) - len(req.AppendTo(nil)) {
		if _, _, _, err := ParseRequest(frame[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("the first %d bytes gave %v", n, err)
		}
	}
}

func TestUnknownRequestIsMalformed(t *testing.T) {
	for _, h := range []RequestHeader{{Key: -1}, {Key: 30000}, {Key: 3, Version: -1}, {Key: 3, Version: 99}} {
		if _, err := DecodeRequest(h, make([]byte, 100)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%+v gave %v", h, err)
		}
	}
}

func TestDecodedRequestOutlivesItsFrame(t *testing.T) {
	req := kmsg.JoinGroupRequest{Protocols: []kmsg.JoinGroupRequestProtocol{{Metadata: []byte("kept")}}}
	body := req.AppendTo(nil)
	decoded, err := DecodeRequest(RequestHeader{Key: req.Key()}, body)
	if err != nil {
		t.Fatal(err)
	}
	clear(body)
	if got := decoded.(*kmsg.JoinGroupRequest).Protocols[0].Metadata; string(got) != "kept" {
		t.Errorf("the metadata became %q", got)
	}
}

// This holds kmsg to the package's promise. A decoder that trusted a count would allocate gigabytes
// here, or loop for hours.
func TestHugeCountsCostNothing(t *testing.T) {
	counts := [][]byte{{0x7f, 0xff, 0xff, 0xff}, {0xff, 0xff, 0xff, 0xff, 0x07}, {0xff, 0xff, 0xff, 0xff, 0x0f}}
	for h, req := range everyRequest() {
		frame, tries := requestFrame(req), uint64(0)
		allocated := allocatedBytes(func() {
			for at := 4; at < len(frame); at++ {
				for _, count := range counts {
					// The filler makes arrays of one element, so that counts further in are reached too.
					for _, before := range [][]byte{nil, {2, 2, 2, 2}, {0, 0, 0, 1, 0, 0}} {
						tries++
						_ = decodeFrame(slices.Concat(frame[:at], before, count, frame[at:]))
					}
				}
			}
		})
		if allocated > tries*(8<<10) {
			t.Errorf("%+v: %d small frames allocated %d bytes", h, tries, allocated)
		}
	}
}

func decodeFrame(frame []byte) error {
	h, _, body, err := ParseRequest(frame)
	if err != nil {
		return err
	}
	if h.Key == kmsg.Produce.Int16() {
		return new(ProduceRequest).Decode(h, body)
	}
	_, err = DecodeRequest(h, body)
	return err
}

func FuzzRequestCostsInProportionToItsFrame(f *testing.F) {
	for h, req := range everyRequest() {
		if h.Version == req.MaxVersion() {
			f.Add(requestFrame(req))
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var err error
		allocated := allocatedBytes(func() { err = decodeFrame(frame) })
		if err != nil && !errors.Is(err, ErrMalformed) {
			t.Errorf("got %v, want ErrMalformed", err)
		}
		if allocated > 1<<20+256*uint64(len(frame)) {
			t.Errorf("%d bytes allocated %d", len(frame), allocated)
		}
	})
}
