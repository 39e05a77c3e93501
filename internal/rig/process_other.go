//go:build !linux

package rig

import "os/exec"

// dieWithParent does nothing here: only Linux signals a child when its parent ends.
func dieWithParent(*exec.Cmd) {}
