package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const (
	memoryServices  = 3
	idleConnections = 2000
	// These are in turns, so that --duration lengthens them too.
	steadyTurns, idleTurns = 15, 5
)

// The sidecars that are looked at. Idle connections are made in a pod of their
// own: in a heap that traffic has already grown, they would seem to cost nothing.
const (
	calling = iota
	holding
	receiving
)

// measureMemory measures sidecars on their own, with no peer.
func (b *bench) measureMemory(ctx context.Context) error {
	fmt.Fprintln(b.progress, memoryWorkload)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute+(steadyTurns+idleTurns)*b.duration)
	defer cancel()
	l, err := b.newLab(ctx)
	if err != nil {
		return err
	}
	defer l.Close()
	app := testapp.New("backend")
	defer app.Close()
	pods, addresses, err := b.addMemoryPods(ctx, l, app)
	if err != nil {
		return err
	}
	var failures error
	look := func() (usage [receiving + 1]lab.Usage) {
		for i := range usage {
			usage[i], err = pods[i].Sidecar.Usage()
			failures = errors.Join(failures, err)
		}
		return usage
	}

	if _, err := pace(ctx, pods[calling], steadyTurns*b.duration, addresses...); err != nil {
		return err
	}
	steady := look()
	for range idleConnections {
		conn, err := dialHTTP(ctx, pods[holding], addresses[0])
		if err != nil {
			return err
		}
		defer conn.Close()
	}
	crowded := look()
	time.Sleep(idleTurns * b.duration)
	idle := look()
	if failures != nil {
		return failures
	}

	busy := func(i int) string {
		return fmt.Sprintf("%.2f%%", 100*float64(idle[i].CPU-crowded[i].CPU)/float64(idleTurns*b.duration))
	}
	size := func(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
	perConnection := float64(crowded[holding].Private-steady[holding].Private) / idleConnections / 1024
	fmt.Fprintf(b.out, "### A sidecar's own needs (`%s`)\n\n", memoryWorkload)
	printTable(b.out, [][]string{
		{"", "Calling sidecar", "A receiving sidecar", "Target"},
		{"Resident, at 1,000 requests/s to three Services", size(steady[calling].Resident), size(steady[receiving].Resident), "at most 30 MB"},
		{"Of which private", size(steady[calling].Private), size(steady[receiving].Private), "at most 10 MB"},
		{fmt.Sprintf("Private, garbage included, for each of %d idle client connections", idleConnections), fmt.Sprintf("%.1f KiB", perConnection), "", "at most 16 KiB"},
		{"Share of a processor when idle, with those open", busy(holding), busy(receiving), "next to none"},
	})
	return nil
}

// addMemoryPods returns two callers followed by their backends, and their Services' addresses.
func (b *bench) addMemoryPods(ctx context.Context, l *lab.Lab, app *testapp.App) (pods []*lab.Pod, addresses []string, err error) {
	pods, err = l.AddPods(ctx, lab.Replicas(receiving+memoryServices, lab.PodSpec{Name: "pod", SidecarCPUs: []int{b.proxyCPU}})...)
	if err != nil {
		return nil, nil, err
	}
	for _, backend := range pods[receiving:] {
		listener, err := backend.Listen(fmt.Sprint(":", backendPort))
		if err != nil {
			return nil, nil, err
		}
		app.StartHTTP(listener, nil)
		service, err := l.AddService(ctx, lab.ServiceSpec{Name: backend.Name, Ports: []lab.Port{{Name: "http", Port: backendPort}}}, backend)
		if err != nil {
			return nil, nil, err
		}
		addresses = append(addresses, service.Addr())
	}
	return pods, addresses, nil
}
