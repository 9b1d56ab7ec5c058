package inspect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

// clients is the sidecars that a command asks.
type clients []*client

func (all clients) close() {
	for _, c := range all {
		c.close()
	}
}

// printEach has ask write each sidecar's part, and prints the parts in order with between between them.
// A sidecar that fails does not keep the others from being printed.
func (all clients) printEach(ctx context.Context, out io.Writer, between string, ask func(context.Context, *client, io.Writer) error) error {
	parts, failures := make([]bytes.Buffer, len(all)), make([]error, len(all))
	var group errgroup.Group
	group.SetLimit(sidecarsAtOnce)
	for i, sidecar := range all {
		group.Go(func() error {
			failures[i] = ask(ctx, sidecar, &parts[i])
			return nil
		})
	}
	_ = group.Wait() // Each failure is in failures.
	separator := ""
	for i := range parts {
		if failures[i] != nil {
			continue
		}
		if _, err := fmt.Fprint(out, separator, &parts[i]); err != nil {
			return err
		}
		separator = between
	}
	return errors.Join(failures...)
}

// between is what separates the parts of several sidecars.
func (f format) between() string {
	if f == jsonFormat {
		return ""
	}
	return "\n"
}

// withPod adds the field "pod" to a JSON object that has other fields, unless pod is empty.
func withPod(object []byte, pod string) []byte {
	rest, isObject := bytes.CutPrefix(object, []byte("{"))
	if pod == "" || !isObject {
		return object
	}
	name, _ := json.Marshal(pod) // A string can always be encoded.
	return slices.Concat([]byte(`{"pod":`), name, []byte(","), rest)
}
