package inspect

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

// Explain returns the explain command.
func Explain() *cobra.Command {
	var t target
	var all bool
	var method, path string
	var headers []string
	cmd := &cobra.Command{
		Use:   "explain TARGET ADDRESS",
		Short: "Say what would happen to a call from a pod, and why",
		Long: "Say what would happen to a call from a pod, and why. ADDRESS is IP:PORT, HOST:PORT or a URL;\n" +
			"a host name is looked up inside the pod. If the Service has routes, the answer names the rule that the\n" +
			"request matches. No call is made.",
		Example: "  outrigger explain -n shop deploy/web payments:80\n" +
			"  outrigger explain -n shop deploy/web payments:80 -X POST --path /refunds -H 'x-track: beta'\n" +
			"  outrigger explain --admin localhost:15000 10.96.0.80:80",
		RunE: func(cmd *cobra.Command, args []string) error {
			sidecars, args, err := t.connect(cmd.Context(), args, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer sidecars.close()
			query := url.Values{"addr": args, "method": {method}, "path": {path}, "header": headers}
			maps.DeleteFunc(query, func(_ string, values []string) bool { return slices.Equal(values, []string{""}) })
			return sidecars.printEach(cmd.Context(), cmd.OutOrStdout(), t.output.between(), func(ctx context.Context, sidecar *client, out io.Writer) error {
				answer, raw, err := get[api.Explanation](ctx, sidecar, "/explain", query)
				if err != nil {
					return err
				}
				if t.output == jsonFormat {
					return printJSON(out, withPod(raw, sidecar.label))
				}
				var s printer
				if sidecar.label != "" {
					s.line("From " + sidecar.label + ":")
				}
				s.explanation(answer, all)
				return s.print(out)
			})
		},
	}
	t.attach(cmd, 1, 1)
	cmd.Flags().BoolVar(&all, "all", false, "also list the backends outside the pod's window")
	cmd.Flags().StringVarP(&method, "method", "X", "", "the request's `method`; the default is GET, or POST for gRPC")
	cmd.Flags().StringVar(&path, "path", "", "the request's `path` and query; the default is that of ADDRESS, or /")
	cmd.Flags().StringArrayVarP(&headers, "header", "H", nil, "one of the request's headers, as `NAME:VALUE`; may be repeated")
	return cmd
}

func (s *printer) explanation(answer api.Explanation, all bool) {
	s.line(answer.Verdict)
	if len(answer.Steps) > 0 {
		s.gap()
	}
	for i, step := range answer.Steps {
		s.line(fmt.Sprintf("%d. %s", i+1, step))
	}
	s.findings(answer.Findings)
	if answer.Traffic != nil {
		s.gap()
		s.row(append([]string{"DESTINATION"}, trafficHeadings...)...)
		s.row(append([]string{answer.Traffic.Destination}, trafficCells(*answer.Traffic)...)...)
	}
	s.backends(answer.Destination, answer.Now, all)
}
