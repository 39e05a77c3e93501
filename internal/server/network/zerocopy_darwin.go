package network

// macOS has TCP_NOPUSH, but clearing it is not documented to send what it held back, so it is not used.

func (*zeroCopy) cork()   {}
func (*zeroCopy) uncork() {}
