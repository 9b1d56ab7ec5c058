//go:build !linux

package folder

import "os"

// hasWriter cannot tell without Linux's leases.
func hasWriter(*os.File) bool { return false }
