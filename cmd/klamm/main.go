// Command klamm runs a broker that speaks the Kafka protocol.
package main

import (
	"os"

	"github.com/klamm-io/klamm/internal/cli"
)

func main() { os.Exit(cli.Main()) }
