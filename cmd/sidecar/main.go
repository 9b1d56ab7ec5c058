// Command sidecar is the proxy that runs in each pod.
package main

import (
	"github.com/outrigger-mesh/outrigger/internal/process/cli"
	"github.com/outrigger-mesh/outrigger/internal/sidecar"
)

func main() { cli.Main(sidecar.Command()) }
