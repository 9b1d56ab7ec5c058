package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

const environmentHelp = `
Each flag can also be set in the environment: --some-flag as OUTRIGGER_SOME_FLAG.
`

// EnvName returns the environment variable that stands in for a flag.
func EnvName(flag string) string {
	return "OUTRIGGER_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// readEnvironment sets the flags that the command line left alone. An empty
// variable counts as unset, since templates often render one.
func readEnvironment(flags *pflag.FlagSet, lookupEnv func(string) (string, bool)) error {
	var problems []error
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || flag.Name == "help" || flag.Name == "version" {
			return
		}
		name := EnvName(flag.Name)
		if value, _ := lookupEnv(name); value != "" {
			if err := flags.Set(flag.Name, value); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", name, err))
			}
			_ = flags.SetAnnotation(flag.Name, fromEnvironment, []string{name}) // fails only for an unknown flag
		}
	})
	return errors.Join(problems...)
}

// fromEnvironment is the annotation of a flag that readEnvironment set.
const fromEnvironment = "from-environment"

// FromEnvironment reports whether a flag got its value from the environment.
func FromEnvironment(flag *pflag.Flag) bool { return flag.Annotations[fromEnvironment] != nil }
