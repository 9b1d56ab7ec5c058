package inspect

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

// shownEvents is how many events status prints. The JSON has them all.
const shownEvents = 8

// Status returns the status command.
func Status() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:     "status TARGET",
		Short:   "Say how a pod's sidecar is doing, and what is wrong",
		Example: "  outrigger status -n shop deploy/web\n  outrigger status shop/web-6d4b75cb6d-x2k9q\n  outrigger status --admin localhost:15000 -o json",
		RunE: func(cmd *cobra.Command, args []string) error {
			sidecars, _, err := t.connect(cmd.Context(), args, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer sidecars.close()
			return sidecars.printEach(cmd.Context(), cmd.OutOrStdout(), t.output.between(), t.printStatus)
		},
	}
	t.attach(cmd, 0, 0)
	return cmd
}

func (t *target) printStatus(ctx context.Context, sidecar *client, out io.Writer) error {
	status, raw, err := get[api.Status](ctx, sidecar, "/status", nil)
	if err != nil {
		return err
	}
	if t.output == jsonFormat {
		return printJSON(out, raw)
	}
	var s printer
	s.overview(status)
	s.findings(status.Findings)
	s.traffic(status)
	s.hedges(status)
	s.refusals(status)
	s.events(status)
	return s.print(out)
}

func readiness(status api.Status) string {
	switch {
	case !status.Ready:
		return "not ready"
	case status.Draining:
		return "draining"
	}
	return "ready"
}

func (s *printer) overview(status api.Status) {
	pod := []string{cmp.Or(status.Pod.Name, "unnamed")}
	if status.Pod.Node != "" {
		pod = append(pod, "on "+status.Pod.Node)
	}
	if status.Pod.Replicas > 0 {
		pod = append(pod, fmt.Sprintf("replica %d of %d", status.Pod.Index+1, status.Pod.Replicas))
	}
	s.row("Pod", strings.Join(pod, ", "))
	s.row("Sidecar", fmt.Sprintf("%s, version %s, up %s", readiness(status), status.Version, formatAge(status.Now.Sub(status.Started))))
	if status.SourceAddress != "" {
		s.row("Source address", status.SourceAddress)
	}
	if status.Shed != nil {
		s.row("Shedding", describeShed(status.Shed))
	}
	s.row("Certificate", describeCertificate(status.Certs, status.Now))
	c, connection := status.ControlPlane, "connected to"
	if !c.Connected {
		connection = "disconnected from"
	}
	s.row("Configuration", fmt.Sprintf("%s %s, %s old", connection, c.Server, formatAge(time.Duration(c.AgeSeconds*float64(time.Second)))))
}

func describeCertificate(certs api.Certs, now time.Time) string {
	switch expires := certs.Expires(); {
	case certs.Source == "":
		return "none: this sidecar runs without mutual TLS"
	case expires.IsZero():
		return "none yet, from " + certs.Source
	case now.After(expires):
		return fmt.Sprintf("%s, expired %s ago", certs.Identity, formatAge(now.Sub(expires)))
	default:
		return fmt.Sprintf("%s, expires in %s", certs.Identity, formatAge(expires.Sub(now)))
	}
}

func (s *printer) events(status api.Status) {
	if len(status.Events) == 0 {
		return
	}
	s.gap()
	s.row("AGO", "EVENT", "MESSAGE")
	for _, e := range status.Events[:min(len(status.Events), shownEvents)] {
		message := e.Message
		if e.Destination != "" {
			message = e.Destination + ": " + message
		}
		if e.Count > 1 {
			message += fmt.Sprintf(" (%d times)", e.Count)
		}
		s.row(formatAge(status.Now.Sub(e.Time)), e.Kind, message)
	}
}
