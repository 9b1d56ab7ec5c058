// Package demo is the command `outrigger demo`.
package demo

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/ctl/dashboard"
)

type options struct {
	binDir    string
	timeLimit time.Duration
	dashboard bool
	serving   dashboard.Options
}

// New returns the command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run real traffic without and with sidecars on this machine, and print what was measured",
		Long: `Run real traffic without and with sidecars on this machine, and print what was measured.

Pods are network namespaces, cut off from the machine's own network. It needs
Linux, iptables, and either root or unprivileged user namespaces. It ends within
a minute and leaves nothing behind, also when it is interrupted.

With --dashboard it instead runs a small shop with a few faults, and serves the
dashboard of it on localhost until it is interrupted.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd, o) },
	}
	cmd.Flags().StringVar(&o.binDir, "bin-dir", "", "the `folder` with init, sidecar and controller (default: this program's; else they are built with Go)")
	cmd.Flags().DurationVar(&o.timeLimit, "time-limit", 55*time.Second, "give up after this long")
	cmd.Flags().BoolVar(&o.dashboard, "dashboard", false, "leave a small shop running, and serve its dashboard")
	o.serving.AddFlags(cmd.Flags())
	return cmd
}
