package rig

import (
	"encoding/binary"
	"fmt"
	"net"
	"syscall"
)

// dialingSocket returns the name that /proc gives to the other end of an accepted loopback connection.
// It asks sock_diag(7) for that one socket, since /proc/net/tcp takes too long to read on a busy machine.
func dialingSocket(conn net.Conn) (string, error) {
	const (
		sockDiagByFamily = 20
		inodeAt          = syscall.SizeofNlMsghdr + 68
	)
	from, to := conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr)
	req := struct {
		header                  syscall.NlMsghdr
		family, protocol, _, _  uint8
		states                  uint32
		sourcePort, destPort    [2]byte
		sourceAddr, destAddr    [16]byte
		_, cookieLow, cookieTop uint32
	}{family: syscall.AF_INET, protocol: syscall.IPPROTO_TCP, states: ^uint32(0), cookieLow: ^uint32(0), cookieTop: ^uint32(0)}
	req.header = syscall.NlMsghdr{Len: uint32(binary.Size(req)), Type: sockDiagByFamily, Flags: syscall.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(req.sourcePort[:], uint16(from.Port))
	binary.BigEndian.PutUint16(req.destPort[:], uint16(to.Port))
	copy(req.sourceAddr[:], from.IP.To4())
	copy(req.destAddr[:], to.IP.To4())
	message, err := binary.Append(nil, binary.NativeEndian, req)
	if err != nil {
		return "", err
	}

	kernel, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, syscall.NETLINK_INET_DIAG)
	if err != nil {
		return "", err
	}
	defer func() { _ = syscall.Close(kernel) }()
	if _, err := syscall.Write(kernel, message); err != nil {
		return "", err
	}
	reply := make([]byte, 1024)
	if _, err := syscall.Read(kernel, reply); err != nil {
		return "", err
	}
	if binary.NativeEndian.Uint16(reply[4:]) != sockDiagByFamily {
		return "", fmt.Errorf("no socket has dialed from %s", from)
	}
	return fmt.Sprintf("socket:[%d]", binary.NativeEndian.Uint32(reply[inodeAt:])), nil
}
