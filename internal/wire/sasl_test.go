package wire

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func FuzzParseSASLAuthenticate(f *testing.F) {
	for version := range int16(3) {
		f.Add(uint8(version), (&kmsg.SASLAuthenticateRequest{Version: version, SASLAuthBytes: []byte("message")}).AppendTo(nil))
		f.Add(uint8(version), []byte{9})
	}
	f.Fuzz(func(t *testing.T, version uint8, body []byte) {
		h := RequestHeader{Key: kmsg.SASLAuthenticate.Int16(), Version: int16(version % 3)}
		got, err := ParseSASLAuthenticate(h, body)
		want, wantErr := DecodeRequest(h, body)
		if wantErr == nil && (err != nil || !bytes.Equal(got, want.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)) {
			t.Fatalf("got %q and %v, where kmsg reads %+v", got, err, want)
		}
	})
}
