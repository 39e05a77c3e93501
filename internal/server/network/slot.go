package network

// ReleaseSlot gives back the request's handler slot, and nothing else. It is for a handler that has long work to do
// on its frame, and bounds by other means how many do so at once.
func (r *Request) ReleaseSlot() { r.processor.releaseSlot() }
