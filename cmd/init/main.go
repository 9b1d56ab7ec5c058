// Command init redirects a pod's TCP connections to its sidecar.
package main

import "github.com/outrigger-mesh/outrigger/internal/process/cli"

func main() { cli.Main(newCommand()) }
