// Package scenes runs the same traffic through two sets of pods, one without
// sidecars and one with, and prints what it measures.
package scenes

import (
	"context"
	"fmt"
	"io"

	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const (
	callerCount  = 8
	backendCount = 16
	// fewBackends is how many take part where each is shown.
	fewBackends = 5
)

// A fleet is the pods of one side of the comparison, in a Kubernetes namespace of their own.
type fleet struct {
	title, namespace  string
	meshed            bool
	lab               *lab.Lab
	callers, backends []*lab.Pod
	apps              []*testapp.App
}

// A scene is one comparison.
type scene struct {
	heading, explanation string
	// measure returns the lines to print for one fleet.
	measure func(context.Context, *fleet) ([]string, error)
}

// Run plays the demo. The process must be isolated and prepared; see package lab.
func Run(ctx context.Context, binaries lab.Binaries, out io.Writer) error {
	l, err := lab.New(lab.Options{Binaries: binaries})
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Fprintf(out, "Starting the controller and %d pods as network namespaces, half of them with a sidecar...\n", 2*(callerCount+backendCount))
	if err := l.StartController(ctx); err != nil {
		return err
	}
	fleets := []*fleet{
		{title: "without", namespace: "plain", lab: l},
		{title: "with Outrigger", namespace: "meshed", lab: l, meshed: true},
	}
	for _, f := range fleets {
		defer f.stop()
		if err := f.start(ctx); err != nil {
			return err
		}
	}
	for i, s := range []scene{pinnedScene, windowScene, slowScene, canaryScene} {
		fmt.Fprintf(out, "\n%d. %s\n   %s\n\n", i+1, s.heading, s.explanation)
		for _, f := range fleets {
			lines, err := s.measure(ctx, f)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", s.heading, f.title, err)
			}
			label := f.title
			for _, line := range lines {
				fmt.Fprintf(out, "   %-16s%s\n", label, line)
				label = ""
			}
		}
	}
	fmt.Fprintln(out, "\nAll of this was measured just now, and no call failed. Between sidecars, calls used mutual TLS.")
	return nil
}

func (f *fleet) start(ctx context.Context) (err error) {
	spec := lab.PodSpec{Name: "web", Namespace: f.namespace, Unmeshed: !f.meshed}
	if f.meshed {
		// A backend that takes nothing else is the proof of mutual TLS.
		spec.Annotations = map[string]string{"mtls": "strict"}
	}
	if f.backends, err = f.lab.AddPods(ctx, lab.Replicas(backendCount, spec)...); err != nil {
		return err
	}
	for _, backend := range f.backends {
		f.apps = append(f.apps, testapp.New(backend.Name))
	}
	spec.Name = "caller"
	f.callers, err = f.lab.AddPods(ctx, lab.Replicas(callerCount, spec)...)
	return err
}

func (f *fleet) stop() {
	for _, app := range f.apps {
		app.Close()
	}
}

// serve has the first n backends listen on the Service's port, and creates it.
func (f *fleet) serve(ctx context.Context, n int, spec lab.ServiceSpec) (*lab.Service, error) {
	port := spec.Ports[0]
	for i, backend := range f.backends[:n] {
		listener, err := backend.Listen(fmt.Sprint(":", port.Port))
		if err != nil {
			return nil, err
		}
		if port.Name == "grpc" {
			f.apps[i].StartGRPC(listener)
		} else {
			f.apps[i].StartHTTP(listener, nil)
		}
	}
	spec.Namespace = f.namespace
	return f.lab.AddService(ctx, spec, f.backends[:n]...)
}
