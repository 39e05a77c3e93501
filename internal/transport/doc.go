// Package transport carries requests to Kafka brokers and brings their replies back.
// It knows addresses, but nothing of topics or of which broker to ask.
//
// A [NetworkClient] answers "can this broker take a request?" and sends it. Its [Selector] owns the
// connections. Go's netpoller does the selecting: each connection has a goroutine that reads, and
// one that takes over any write that the socket cannot accept at once. Invariants:
//   - Ready and Send never wait for the network, and no connection delays another.
//   - Each Call that Send accepts has exactly one outcome. It comes after the last use of the
//     call's bytes, and never on the goroutine that called Send.
//   - Replies and failures on one connection come oldest first, and all of them come before the
//     connection that replaces it is ready.
//   - A timeout or a damaged reply closes the connection, so no reply reaches the wrong request.
//   - A login is renewed between two requests, so a call waits for that but never fails with it.
//   - A broker that falls silent is reported as a [Doubt] long before its requests time out.
package transport
