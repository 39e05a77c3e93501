//go:build !linux

package rig

import (
	"errors"
	"net"
)

func dialingSocket(net.Conn) (string, error) { return "", errors.ErrUnsupported }
