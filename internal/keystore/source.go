// Package keystore reads the keys and certificates that Kafka's ssl.keystore.* and ssl.truststore.* settings name.
package keystore

// Source says where a key store or a trust store is, and how to open it.
type Source struct {
	Type, Location, Password, KeyPassword, Key, Certificates string
}
