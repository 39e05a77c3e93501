// Package notify wakes a goroutine without waiting for it.
package notify

// Send puts a token in ch if there is room, and reports whether there was. On a channel with room for one, any
// number of sends before the next receive count as one.
func Send(ch chan<- struct{}) bool {
	select {
	case ch <- struct{}{}:
		return true
	default:
		return false
	}
}
