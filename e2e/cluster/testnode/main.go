//go:build linux

// Testnode runs one real Kubernetes node in private network, mount and PID namespaces with no route out.
//
//	testnode run COMMAND...   run a command on the node; if none is up, start one for just that long
//	testnode up               start a node and leave it running
//	testnode down             end it and remove what it made
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

func main() {
	err := dispatch(os.Args[1:])
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "testnode:", err)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		os.Exit(exit.ExitCode())
	}
	os.Exit(1)
}

func dispatch(args []string) error {
	usage := errors.New("usage: testnode up | down | run COMMAND [ARGUMENT]")
	if len(args) == 0 {
		return usage
	}
	if os.Geteuid() != 0 {
		return errors.New("a Kubernetes node needs root")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	switch verb := args[0]; {
	case verb == "up":
		return up(ctx, keepRunning)
	case verb == "down":
		return down()
	case verb == "run" && len(args) > 1:
		return run(ctx, args[1:])
	case verb == verbInit && os.Getpid() == 1:
		return reap()
	case verb == verbBoot && os.Getppid() == 1:
		return boot(ctx)
	}
	return usage
}
