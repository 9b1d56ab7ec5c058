// Testecho stands in for echo-advanced, the image that the Gateway API's mesh tests run, on a node that can pull nothing.
// It is a server, and under the name "client" it is a client. It takes the arguments that those tests and their
// manifests give, and prints the fields that they read. It knows nothing of routes, or of what a test expects.
package main

import (
	"fmt"
	"os"
	"path/filepath"
)

// echoMethod is the one gRPC method. Its request is empty, and its reply is a string.
const echoMethod = "/proto.EchoTestService/Echo"

func main() {
	program := serve
	if filepath.Base(os.Args[0]) == "client" {
		program = call
	}
	if err := program(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// headerLines prints one line for each value, in the order in which a name's values came.
func headerLines(field string, header map[string][]string) (lines string) {
	for name, values := range header {
		for _, value := range values {
			lines += fmt.Sprintf("%s=%s:%s\n", field, name, value)
		}
	}
	return lines
}
