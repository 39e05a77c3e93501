//go:build !linux

package rig

import (
	"errors"
	"os"
	"os/exec"
)

// dieWithParent does nothing here: only Linux signals a child when its parent ends.
func dieWithParent(*exec.Cmd) {}

func pause(*os.Process) error { return errors.ErrUnsupported }

func resume(*os.Process) error { return errors.ErrUnsupported }
