// Package wire frames Kafka's requests and replies, and codes the messages that carry records, so that
// record bytes are not copied on their way in or out. Package kmsg codes all other messages. Invariants:
//   - Decoding takes time and memory in proportion to the frame, whatever counts the frame claims.
//   - Each [Records] given to a [Buffer] is released exactly once, whether or not it is sent.
package wire
