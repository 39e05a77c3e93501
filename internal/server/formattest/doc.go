// Package formattest keeps data folders that earlier versions wrote, and tests that this one opens them whole.
//
// Each archive in testdata has the folders of lone nodes and of a cluster, folders that were caught at rare moments, and
// the value of each stored field as the writer read it back. An archive never changes once it is released. When the
// format gains anything, add a part or a moment that writes and checks it, and keep a new archive beside the old:
//
//	go test ./internal/server/formattest -run 'TestKeep$' -keep v2
package formattest
