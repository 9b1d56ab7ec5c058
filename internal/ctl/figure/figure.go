// Package figure writes numbers and lists as the operator's commands print them.
package figure

import (
	"fmt"
	"strings"
)

// None stands where there is no figure.
const None = "-"

// listed is how many names a list shows.
const listed = 3

// Short gives a number to two digits or more.
func Short(x float64) string {
	if x >= 10 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%.1f", x)
}

// Percent gives a share from 0 to 1. Only nothing at all is 0%.
func Percent(share float64) string {
	switch {
	case share == 0:
		return "0%"
	case share < 0.001:
		return "<0.1%"
	}
	return Short(100*share) + "%"
}

// Latency gives a duration with its unit.
func Latency(seconds float64) string {
	switch {
	case seconds == 0:
		return None
	case seconds < 0.001:
		return fmt.Sprintf("%.0fµs", seconds*1e6)
	case seconds < 1:
		return Short(seconds*1e3) + "ms"
	}
	return Short(seconds) + "s"
}

// Count gives a number with a noun whose plural ends in s.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List gives the first few names, and counts the rest.
func List(names []string) string {
	switch last := len(names) - 1; {
	case last <= 0:
		return strings.Join(names, "")
	case last < listed:
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:listed], ", "), len(names)-listed)
}

// Rate gives calls a second. Only nothing at all is zero.
func Rate(perSecond float64) string {
	if perSecond > 0 && perSecond < 0.1 {
		return "<0.1"
	}
	return Short(perSecond)
}
