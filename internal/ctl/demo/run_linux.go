package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/ctl/demo/scenes"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/process/cli"
)

func run(cmd *cobra.Command, o options) error {
	if lab.Isolated() {
		return runInside(cmd, o)
	}
	binDir, err := findPrograms(cmd.Context(), o.binDir, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	env := cli.EnvName("bin-dir") + "=" + binDir
	if o.dashboard {
		return runWithListener(cmd.Context(), o.serving, env)
	}
	return lab.RunIsolatedCommand(cmd.Context(), env)
}

func runInside(cmd *cobra.Command, o options) error {
	if _, err := exec.LookPath("iptables"); err != nil {
		return errors.New("iptables is not installed; on Debian or Ubuntu: sudo apt-get install iptables")
	}
	if err := lab.Prepare(); err != nil {
		return err
	}
	binaries := lab.BinariesIn(o.binDir)
	var err error
	if binaries.Outrigger, err = os.Executable(); err != nil {
		return err
	}
	if binaries, err = binaries.Stage(); err != nil {
		return err
	}
	deadline := time.Now().Add(o.timeLimit)
	ctx, cancel := context.WithDeadline(cmd.Context(), deadline)
	defer cancel()
	if o.dashboard {
		err = serveDashboard(ctx, cmd, binaries)
	} else {
		err = scenes.Run(ctx, binaries, cmd.OutOrStdout())
	}
	if cmd.Context().Err() != nil {
		return lab.Interrupted
	}
	if err != nil && time.Now().After(deadline) {
		return fmt.Errorf("%w\nIt did not finish in %v. On a busy or small machine, raise --time-limit", err, o.timeLimit)
	}
	return err
}
