package coordinator

// growStack gives a new goroutine the stack that an append to a log takes. Moving a stack costs time for each of its
// frames, so it is far cheaper at the start than at each doubling on the way down, and a transaction starts several.
//
//go:noinline
func growStack() {
	var room [4 << 10]byte
	keep(room[:])
}

//go:noinline
func keep([]byte) {}
