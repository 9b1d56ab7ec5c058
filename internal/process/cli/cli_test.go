package cli

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestRun(t *testing.T) {
	for name, c := range map[string]struct {
		args   string
		env    map[string]string
		status int
		output string
	}{
		"a required flag may come from the environment": {"get", map[string]string{"OUTRIGGER_CA_DIR": "/env"}, 0, "dir=/env\n"},
		"the command line wins":                         {"get --ca-dir /flag", map[string]string{"OUTRIGGER_CA_DIR": "/env"}, 0, "dir=/flag\n"},
		"an empty variable is unset":                    {"get --ca-dir x", map[string]string{"OUTRIGGER_PORT": ""}, 0, "dir=x\n"},
		"a bad variable is named":                       {"get --ca-dir x", map[string]string{"OUTRIGGER_PORT": "tcp://x"}, 2, "tool get: OUTRIGGER_PORT: invalid argument"},
		"a missing flag points to the help":             {"get", nil, 2, "Run 'tool get --help'"},
		"an unknown command is refused":                 {"gett", nil, 2, `unknown command "gett"`},
		"a failure is one line":                         {"get --ca-dir fail", nil, 1, "tool get: it broke\n"},
		"a command may choose its status":               {"get --ca-dir exit", nil, 3, ""},
		"the version is printed":                        {"--version", nil, 0, "tool version " + Version()},
		"the help mentions the environment":             {"get --help", nil, 0, "OUTRIGGER_SOME_FLAG"},
	} {
		t.Run(name, func(t *testing.T) {
			var dir string
			get := &cobra.Command{Use: "get", RunE: func(cmd *cobra.Command, _ []string) error {
				switch dir {
				case "fail":
					return errors.New("it broke")
				case "exit":
					return Exit(3)
				}
				cmd.Printf("dir=%s\n", dir)
				return nil
			}}
			get.Flags().StringVar(&dir, "ca-dir", "", "")
			get.Flags().Int("port", 0, "")
			get.MarkFlagRequired("ca-dir")
			root := &cobra.Command{Use: "tool"}
			root.AddCommand(get)
			var output bytes.Buffer
			root.SetOut(&output)
			root.SetErr(&output)

			status := Run(t.Context(), root, strings.Fields(c.args), func(name string) (string, bool) {
				value, ok := c.env[name]
				return value, ok
			})
			if status != c.status || !strings.Contains(output.String(), c.output) {
				t.Errorf("got status %d and %q, want %d and %q", status, &output, c.status, c.output)
			}
			if (status == 1 || status == 3) && output.String() != c.output {
				t.Errorf("got %q, want only %q", &output, c.output)
			}
		})
	}
}
