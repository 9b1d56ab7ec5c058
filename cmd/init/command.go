package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/intercept"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

type options struct {
	uid, mark                                  uint32
	inboundPorts, outboundPorts, outboundCIDRs []string
	dryRun, remove                             bool
}

// newCommand returns the command line of the init container.
func newCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Redirect this pod's TCP connections to its Outrigger sidecar",
		Long: `Redirect this pod's TCP connections to its Outrigger sidecar.

It changes the nat table of the network namespace that it runs in, so run it in
a pod and not on a host. It needs UID 0, NET_ADMIN, NET_RAW and a writable /run.
Running it again is safe, also under traffic.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := o.config(cmd.Flags().Changed("proxy-uid"))
			switch {
			case err != nil:
				return err
			case o.dryRun:
				return describe(cmd.OutOrStdout(), config, o.remove)
			case o.remove:
				return remove(cmd.OutOrStdout())
			default:
				return install(cmd.OutOrStdout(), config)
			}
		},
	}
	flags := cmd.Flags()
	flags.Uint32Var(&o.uid, "proxy-uid", intercept.DefaultProxyUID, "leave alone the connections that this `UID` makes")
	flags.Uint32Var(&o.mark, "proxy-mark", 0, "leave alone sockets with this `mark` (the sidecar's --socket-mark); replaces the default UID")
	flags.StringArrayVar(&o.inboundPorts, "skip-inbound-ports", nil, "this pod's `ports` not to capture, such as 25,8000-8100")
	flags.StringArrayVar(&o.outboundPorts, "skip-outbound-ports", nil, "destination `ports` not to capture")
	flags.StringArrayVar(&o.outboundCIDRs, "skip-outbound-cidrs", nil, "destination `ranges` not to capture, such as 192.0.2.0/24,2001:db8::1")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the iptables commands and change nothing")
	flags.BoolVar(&o.remove, "remove", false, "remove the redirects")
	return cmd
}

func (o options) config(uidGiven bool) (config intercept.Config, err error) {
	config.ProxyMark, config.Transparent = o.mark, true
	// A mark is for user namespaces, where iptables refuses a UID that isn't mapped.
	if uidGiven || o.mark == 0 {
		config.ProxyUIDs = []uint32{o.uid}
	}
	config.SkipInboundPorts, err = parsePorts(o.inboundPorts)
	if err != nil {
		return config, fmt.Errorf("--skip-inbound-ports: %w", err)
	}
	config.SkipOutboundPorts, err = parsePorts(o.outboundPorts)
	if err != nil {
		return config, fmt.Errorf("--skip-outbound-ports: %w", err)
	}
	config.SkipOutboundCIDRs, err = policy.ParseCIDRs(strings.Join(o.outboundCIDRs, ","))
	if err != nil {
		return config, fmt.Errorf("--skip-outbound-cidrs: %w", err)
	}
	return config, nil
}

func parsePorts(lists []string) ([]intercept.PortRange, error) {
	ports, err := policy.ParsePorts(strings.Join(lists, ","))
	var ranges []intercept.PortRange
	for _, r := range ports {
		ranges = append(ranges, intercept.PortRange(r))
	}
	return ranges, err
}

func install(out io.Writer, config intercept.Config) error {
	outcomes, err := intercept.Install(config)
	for _, outcome := range outcomes {
		if outcome.Skipped != nil {
			fmt.Fprintf(out, "%s: warning: the pod's link-local address is not captured: %v\n", outcome.Family, outcome.Skipped)
		} else {
			fmt.Fprintf(out, "%s: redirects installed with %s\n", outcome.Family, outcome.Program)
			warn(out, outcome)
		}
	}
	return err
}

func warn(out io.Writer, outcome intercept.Outcome) {
	if outcome.Warning == nil {
		return
	}
	for line := range strings.SplitSeq(outcome.Warning.Error(), "\n") {
		fmt.Fprintf(out, "%s: warning: %s\n", outcome.Family, line)
	}
}

func remove(out io.Writer) error {
	outcomes, err := intercept.Remove()
	for _, outcome := range outcomes {
		fmt.Fprintf(out, "%s: redirects removed with %s\n", outcome.Family, outcome.Program)
		warn(out, outcome)
	}
	if err == nil && len(outcomes) == 0 {
		fmt.Fprintln(out, "There were no redirects to remove.")
	}
	return err
}

func describe(out io.Writer, config intercept.Config, remove bool) error {
	families, err := intercept.Families()
	if err != nil {
		return err
	}
	if len(families) == 0 {
		fmt.Fprintln(out, "# This network namespace has no routable address. In a dual-stack pod:")
		families = []intercept.Family{intercept.IPv4, intercept.IPv6}
	}
	for _, family := range families {
		commands := config.RemoveCommands(family)
		if !remove {
			commands, err = intercept.InstallCommands(config, family)
			if err != nil {
				return err
			}
		}
		fmt.Fprintln(out, strings.Join(commands, "\n"))
	}
	return nil
}
