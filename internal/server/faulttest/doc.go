// Package faulttest holds only tests. They show what a whole node does under power loss, SIGKILL, a failing disk
// and hostile requests, as its clients see it. They are short unless flags say otherwise:
//
//	go test ./internal/server/faulttest -run PowerLoss -seeds 1000 [-first-seed 1]
//	go test ./internal/server/faulttest -run Kill -kills 200
//	go test ./internal/server/faulttest -run TestLimit -full -parallel 1 -v
//	go test ./internal/server/faulttest -run '^$' -fuzz FuzzAnyRequest
//
// A seed fixes the workload and the faults, but not Go's scheduling, so a run that fails also saves its history.
package faulttest
