// Command released builds the last release, and prints the folder of its programs.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/outrigger-mesh/outrigger/internal/lab/release"
)

func main() {
	dir, err := release.Build(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(filepath.Join(dir, "bin"))
}
