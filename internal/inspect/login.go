package inspect

import (
	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/sasl"
)

// PasswordLogins has the mechanisms that take a user and a password, by name.
var PasswordLogins = map[string]func(user, password string) client.SASL{
	sasl.NamePlain:    client.Plain,
	sasl.NameSCRAM256: client.SCRAMSHA256,
	sasl.NameSCRAM512: client.SCRAMSHA512,
}
