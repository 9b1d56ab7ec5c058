package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/process/cli"
)

const (
	// isolatedVariable tells the second copy of the program which it is, and how it is privileged.
	isolatedVariable = "OUTRIGGER_LAB_ISOLATED"
	asRoot           = "root"
	asUser           = "user"

	// scratch is covered with a file system of our own, which goes when we do.
	scratch = "/dev/shm"
)

// ErrNoPrivilege means that this user may not create the namespaces.
var ErrNoPrivilege = errors.New(`this needs network namespaces of its own. Either run it as root (in a container,
a privileged one), or allow unprivileged user namespaces:
  Ubuntu:  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  Debian:  sudo sysctl kernel.unprivileged_userns_clone=1`)

// Isolated reports whether this process is the one that RunIsolated started.
func Isolated() bool { return os.Getenv(isolatedVariable) != "" && os.Getpid() == 1 }

// Rootless reports whether we are root only in a user namespace. That has a
// single UID, so sidecars are told apart by a mark.
func Rootless() bool { return os.Getenv(isolatedVariable) == asUser }

// RunIsolated runs this program again, with the same arguments, as the first
// process of new PID, mount and network namespaces, and returns its exit status.
//
// That is all the cleaning up there is. When the copy ends, or ctx does, or this
// process is killed, the kernel ends everything that the copy started, and its
// namespaces and files go with them. Nor has it any route to the outside.
func RunIsolated(ctx context.Context, env ...string) (int, error) { return runIsolated(ctx, nil, env) }

func runIsolated(ctx context.Context, files []*os.File, env []string) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, files
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET,
		Pdeathsig:  unix.SIGKILL,
	}
	mode := asRoot
	if !canAdminister() || !hasManyUsers() {
		mode = asUser
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	// An ordinary user's PATH lacks the folders that iptables is in.
	cmd.Env = append(os.Environ(), isolatedVariable+"="+mode, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Env = append(cmd.Env, env...)

	// The death signal is tied to the thread that forked.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("%w\n%w", err, ErrNoPrivilege)
	}
	err = cmd.Wait()
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}

// Interrupted is the exit status that shells give to Ctrl-C.
const Interrupted = cli.Exit(130)

// RunIsolatedCommand is RunIsolated for a command, which ends as its copy did.
func RunIsolatedCommand(ctx context.Context, env ...string) error {
	return RunIsolatedCommandWith(ctx, nil, env...)
}

// RunIsolatedCommandWith also gives the copy files, as descriptors 3 and up. A socket among them stays in this network namespace.
func RunIsolatedCommandWith(ctx context.Context, files []*os.File, env ...string) error {
	status, err := runIsolated(ctx, files, env)
	switch {
	case ctx.Err() != nil:
		return Interrupted
	case err == nil && status != 0:
		return cli.Exit(status)
	}
	return err
}

func canAdminister() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	return err == nil && os.Geteuid() == 0 && sets[0].Effective&needed == needed
}

// hasManyUsers is false under `unshare -r`, where we are root and nobody else exists.
func hasManyUsers() bool {
	mapping, err := os.ReadFile("/proc/self/uid_map")
	var inside, outside, count uint64
	_, scanErr := fmt.Sscan(string(mapping), &inside, &outside, &count)
	return err != nil || scanErr != nil || count > 1
}

// Prepare sets up the namespaces of an isolated program. Call it once, first.
func Prepare() error {
	if !Isolated() {
		return errors.New("a lab runs only in a program started by RunIsolated")
	}
	err := errors.Join(
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		setUp("lo"))
	if err == nil {
		err = unix.Mount("lab", scratch, "tmpfs", 0, "mode=1777")
	}
	if err != nil {
		return fmt.Errorf("set up private namespaces: %w\n%w", err, ErrNoPrivilege)
	}
	// Only Process.Usage needs a /proc that knows our PIDs, and it checks.
	_ = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")

	// Go finds out once whether IPv6 works. That must not happen in a pod without it.
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return err
	}
	return listener.Close()
}
