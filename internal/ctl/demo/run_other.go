//go:build !linux

package demo

import (
	"errors"

	"github.com/spf13/cobra"
)

func run(*cobra.Command, options) error {
	return errors.New("the demo needs Linux, for its network namespaces; a virtual machine will do")
}
