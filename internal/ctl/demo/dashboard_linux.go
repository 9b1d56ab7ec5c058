package demo

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/ctl/dashboard"
	"github.com/outrigger-mesh/outrigger/internal/ctl/demo/shop"
	"github.com/outrigger-mesh/outrigger/internal/ctl/inspect"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

// listenerDescriptor is the first after the standard three.
const listenerDescriptor = 3

// runWithListener listens before the lab is cut off from the machine's network, and hands the socket to it.
func runWithListener(ctx context.Context, o dashboard.Options, env string) error {
	listener, err := o.Listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	go func() {
		// This request waits in the socket's backlog until the shop is up.
		if reply, err := http.Head(dashboard.URL(listener)); err == nil {
			reply.Body.Close()
			o.Show(listener)
		}
	}()
	return lab.RunIsolatedCommandWith(ctx, []*os.File{file}, env)
}

// serveDashboard runs the shop until the command is interrupted. starting bounds only its start.
func serveDashboard(starting context.Context, cmd *cobra.Command, binaries lab.Binaries) error {
	file := os.NewFile(listenerDescriptor, "the dashboard's socket")
	listener, err := net.FileListener(file)
	file.Close()
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	fmt.Fprintln(out, "Starting the controller and a small shop, with pods as network namespaces...")
	s, err := shop.Start(starting, binaries)
	if err != nil {
		return err
	}
	defer s.Close()
	fleet := inspect.NewFleet(s, shop.Namespace, inspect.DefaultFleetTimeout)
	defer fleet.Close()
	fmt.Fprintf(out, "%s\n\nThe dashboard is at %s. Ctrl-C stops it, and leaves nothing behind.\n", shop.Faults, dashboard.URL(listener))
	return dashboard.Serve(cmd.Context(), listener, fleet)
}
