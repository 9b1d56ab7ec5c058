// Package token is the `outrigger token` command.
package token

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/controller/ca"
)

var podName = regexp.MustCompile(`^([a-z0-9](?:[-a-z0-9]*[a-z0-9])?)/([a-z0-9](?:[-.a-z0-9]*[a-z0-9])?)$`)

// New returns the command.
func New() *cobra.Command {
	var dir string
	var lifetime time.Duration
	command := &cobra.Command{
		Use:   "token --ca-dir DIR NAMESPACE/POD",
		Short: "Print a pod's credential for a controller that runs without a cluster",
		Long: `Print the credential that stands in for a pod's ServiceAccount token when the controller
runs with --manifests. Save it to the file that the sidecar's --token-file names.

The controller finds the pod's account, and so its identity, in the manifests.`,
		Example: "  outrigger token --ca-dir ./ca shop/web-0 > web-0.token",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one pod, as NAMESPACE/POD")
			}
			name := podName.FindStringSubmatch(args[0])
			switch {
			case name == nil:
				return fmt.Errorf("%q is not NAMESPACE/POD in lower case, as in shop/web-0", args[0])
			case dir == "":
				return errors.New("--ca-dir is required: the folder that the controller is given")
			case lifetime < 0:
				return errors.New("--lifetime cannot be negative")
			}
			folder, err := ca.OpenFolder(dir)
			if err != nil {
				return err
			}
			token, err := folder.Tokens().Mint(name[1], name[2], lifetime)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(command.OutOrStdout(), token)
			return err
		},
	}
	command.Flags().StringVar(&dir, "ca-dir", "", "the authority's `folder`, filled on first use")
	command.Flags().DurationVar(&lifetime, "lifetime", 0, "how long the token is valid (default: until the folder's token.key is replaced)")
	return command
}
