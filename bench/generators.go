package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

// runGenerator runs a load generator in the client pod, and returns what it printed.
// If interruptAfter is set, the generator is interrupted then.
func (r *rig) runGenerator(ctx context.Context, args []string, interruptAfter time.Duration) (string, error) {
	process, err := r.client.Start(lab.Command{Args: args})
	if err != nil {
		return "", err
	}
	r.generator.Store(process)
	defer r.generator.Store(nil)
	if interruptAfter > 0 {
		defer time.AfterFunc(interruptAfter, func() { _ = process.Signal(syscall.SIGINT) }).Stop()
	}
	if err := process.Wait(ctx); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", process.Name, err, process.Log())
	}
	return process.Log(), nil
}

func wrk(connections int, args ...string) generator {
	return func(ctx context.Context, r *rig, duration time.Duration) (sample, error) {
		// wrk counts in whole seconds, but it also reports when interrupted.
		output, err := r.runGenerator(ctx, append([]string{
			"wrk", "--threads", "1", "--connections", fmt.Sprint(connections), "--duration", fmt.Sprint(int(duration.Seconds()) + 2),
			"--timeout", "30s", "http://" + r.address + cmp.Or(r.workload.path, "/"),
		}, args...), duration)
		if err != nil {
			return sample{}, err
		}
		return parseWrk(output)
	}
}

func parseWrk(output string) (sample, error) {
	// It prints these lines only when there is something to count.
	if strings.Contains(output, "Non-2xx") || strings.Contains(output, "Socket errors") {
		return sample{}, fmt.Errorf("requests failed:\n%s", output)
	}
	n, err := numbers(output, `(?s)(\d+) requests in .*Requests/sec: +([\d.]+)`)
	if err != nil {
		return sample{}, err
	}
	return sample{requests: int(n[0]), rate: n[1]}, nil
}

// h2load keeps 16 streams open on each of 4 connections.
func h2load(ctx context.Context, r *rig, duration time.Duration) (sample, error) {
	args := []string{"h2load", "--clients", "4", "--max-concurrent-streams", "16", "--duration", fmt.Sprint(duration.Milliseconds(), "ms")}
	url, replySize := "http://"+r.address+"/", r.workload.replySize
	if r.workload.protocol == grpc {
		// A message has five bytes in front. The request is an empty one; the reply has one string.
		const prefix, fieldOverhead = 5, 2
		file := filepath.Join(r.lab.Dir, "request")
		if err := lab.WriteFile(file, make([]byte, prefix)); err != nil {
			return sample{}, err
		}
		args = append(args, "--data", file, "--header", "content-type: application/grpc", "--header", "te: trailers")
		url, replySize = "http://"+r.address+testapp.UnaryMethod, prefix+fieldOverhead+len(grpcName)
	}
	output, err := r.runGenerator(ctx, append(args, url), 0)
	if err != nil {
		return sample{}, err
	}
	return parseH2load(output, replySize)
}

func parseH2load(output string, replySize int) (sample, error) {
	n, err := numbers(output, `(?s)([\d.]+) req/s.* (\d+) done, (\d+) succeeded, (\d+) failed.*status codes: (\d+) 2xx.*\((\d+)\) data`)
	if err != nil {
		return sample{}, err
	}
	rate, done, succeeded, failed, ok, data := n[0], n[1], n[2], n[3], n[4], n[5]
	// A gRPC call that fails has status 200 all the same, but it has no message.
	if failed > 0 || succeeded < done || ok < done || data < done*float64(replySize) {
		return sample{}, fmt.Errorf("requests failed, or their replies were short:\n%s", output)
	}
	return sample{requests: int(done), rate: rate}, nil
}

// numbers returns what pattern captures. The first must not be zero.
func numbers(output, pattern string) ([]float64, error) {
	var found []float64
	if match := regexp.MustCompile(pattern).FindStringSubmatch(output); match != nil {
		for _, text := range match[1:] {
			number, err := strconv.ParseFloat(text, 64)
			if err != nil {
				return nil, err
			}
			found = append(found, number)
		}
	}
	if len(found) == 0 || found[0] == 0 {
		return nil, fmt.Errorf("the load generator reports no requests:\n%s", output)
	}
	return found, nil
}
