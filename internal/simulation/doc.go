// Package simulation has only tests. Each seed runs five real nodes and the real client in a testing/synctest
// bubble, through faults that overlap, mends them, and has package checker judge all that the clients saw and all
// that the disks hold. Its theme says which clients run. docs/testing.md says how to run it.
//
// The faults stay within what klamm promises to survive:
//   - Only one node at a time has lost data, and the cluster is healthy before another does.
//   - Damage falls where a checksum covers it, and never on the journal's last rounds.
//   - A topic that caches writes meets no loss of power or of data, and no election is unclean.
//   - A request is held until after its retry only where the protocol can tell the two apart.
package simulation
