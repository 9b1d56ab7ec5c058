package inspect

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/ctl/dashboard"
)

// Dashboard returns the dashboard command.
func Dashboard() *cobra.Command {
	var s scope
	var options dashboard.Options
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve the map on localhost as a live graph",
		Long: `Dashboard serves what ` + "`outrigger map`" + ` prints as a live graph, on localhost, until it is interrupted.
From the graph you can click down to a workload, a pod's own page and its tap. It changes nothing.`,
		Example: "  outrigger dashboard -n shop\n  outrigger dashboard -A --port 8080 --open=false",
		RunE: func(cmd *cobra.Command, _ []string) error {
			fleet, err := s.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer fleet.Close()
			listener, err := options.Listen()
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "The dashboard is at %s. Ctrl-C stops it.\n", dashboard.URL(listener))
			options.Show(listener)
			return dashboard.Serve(cmd.Context(), listener, fleet)
		},
	}
	s.attach(cmd)
	options.AddFlags(cmd.Flags())
	return cmd
}
