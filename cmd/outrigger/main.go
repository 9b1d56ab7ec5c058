// Command outrigger is the operator's tool.
package main

import (
	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/command/check"
	"github.com/outrigger-mesh/outrigger/internal/command/demo"
	"github.com/outrigger-mesh/outrigger/internal/command/inject"
	"github.com/outrigger-mesh/outrigger/internal/command/inspect"
	"github.com/outrigger-mesh/outrigger/internal/command/simulate"
	"github.com/outrigger-mesh/outrigger/internal/command/token"
	"github.com/outrigger-mesh/outrigger/internal/process/cli"
)

func main() {
	root := &cobra.Command{
		Use:   "outrigger",
		Short: "Inject, check and inspect Outrigger sidecars",
	}
	root.AddCommand(simulate.New())
	root.AddCommand(token.New())
	root.AddCommand(inject.New())
	root.AddCommand(check.New())
	root.AddCommand(inspect.Status(), inspect.Explain(), inspect.Top(), inspect.Tap())
	root.AddCommand(demo.New())
	cli.Main(root)
}
