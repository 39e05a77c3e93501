package conformance

import (
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// step sends a SASL message. ok is false if the broker refuses it.
type step func(message string) (answer string, ok bool)

// login is a client's side of a mechanism.
type login struct {
	mechanism string
	converse  func(c *client, send step)
}

func plain(user, password string) login {
	return login{"PLAIN", func(_ *client, send step) { send("\x00" + user + "\x00" + password) }}
}

func bearer(token string) login {
	return login{"OAUTHBEARER", func(_ *client, send step) {
		if complaint, ok := send("n,,\x01auth=Bearer " + token + "\x01\x01"); ok && complaint != "" {
			send("\x01") // RFC 7628 has the client acknowledge it.
		}
	}}
}

// login checks the broker's signature. Each extension is ",key=value".
func (s scram) login(user, password string, extensions ...string) login {
	const nonce = "abcdefghijklmnop"
	encode := base64.StdEncoding.EncodeToString
	return login{s.name, func(c *client, send step) {
		c.Helper()
		first := "n=" + strings.NewReplacer("=", "=3D", ",", "=2C").Replace(user) + ",r=" + nonce + strings.Join(extensions, "")
		challenge, ok := send("n,," + first)
		if !ok {
			return
		}
		fields := strings.Split(challenge, ",")
		if len(fields) != 3 || !strings.HasPrefix(fields[0], "r="+nonce) {
			c.Fatalf("the challenge is %q", challenge)
		}
		salt, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(fields[1], "s="))
		c.check(err)
		iterations, err := strconv.Atoi(strings.TrimPrefix(fields[2], "i="))
		c.check(err)

		final := "c=biws," + fields[0]
		salted, transcript := c.salted(s, password, salt, iterations), first+","+challenge+","+final
		proof, stored := s.mac(salted, "Client Key"), s.digest()
		stored.Write(proof)
		subtle.XORBytes(proof, proof, s.mac(stored.Sum(nil), transcript))
		if signature, ok := send(final + ",p=" + encode(proof)); ok {
			want(c, "the broker's signature", signature, "v="+encode(s.mac(s.mac(salted, "Server Key"), transcript)))
		}
	}}
}

func (s scram) mac(key []byte, text string) []byte {
	mac := hmac.New(s.digest, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func (c *client) handshake(version int16, mechanism string) *kmsg.SASLHandshakeResponse {
	c.Helper()
	return call(c, version, &kmsg.SASLHandshakeRequest{Mechanism: mechanism})
}

// tryLogin returns the last reply of a login.
func (c *client) tryLogin(l login) (last *kmsg.SASLAuthenticateResponse) {
	c.Helper()
	c.ok("SaslHandshake", c.handshake(1, l.mechanism).ErrorCode)
	l.converse(c, func(message string) (string, bool) {
		c.Helper()
		last = call(c, 2, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)})
		return string(last.SASLAuthBytes), last.ErrorCode == 0
	})
	return last
}

func (c *client) logIn(l login) *client {
	c.Helper()
	c.ok("logging in with "+l.mechanism, c.tryLogin(l).ErrorCode)
	return c
}

// logInBare sends its messages with no header, as follows SaslHandshake v0. A refusal closes the connection.
func (c *client) logInBare(l login) (accepted bool) {
	c.Helper()
	c.ok("SaslHandshake", c.handshake(0, l.mechanism).ErrorCode)
	l.converse(c, func(message string) (string, bool) {
		c.Helper()
		c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
		answer, err := c.readFrame()
		accepted = err == nil
		return string(answer), accepted
	})
	return accepted
}

// wantUser checks who the broker takes c for, by giving that user alone a right.
func (a admin) wantUser(c *client, user string) {
	a.Helper()
	topic := newName()
	want(c, "a right that "+user+" lacks", c.mayDescribe(topic), false)
	a.grant(user, allow(opDescribe, onTopic, topic))
	want(c, "a right that "+user+" has", c.mayDescribe(topic), true)
}

func (c *client) mayDescribe(topic string) bool {
	c.Helper()
	return c.metadata(topic).ErrorCode != refusalFor[onTopic].Code
}
