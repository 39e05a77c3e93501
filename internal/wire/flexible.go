package wire

// Flexible reports whether a version of an API has compact lengths and tagged fields (KIP-482).
func Flexible(key, version int16) bool {
	return RequestHeader{Key: key, Version: version}.flexible()
}
