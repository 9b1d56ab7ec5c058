// Command bench measures sidecars beside the last release, HAProxy and nginx, and prints Markdown.
//
// Each contender gets a client pod and a server pod of its own, alike but for
// the proxies in them. Contenders take turns round by round, so that whatever
// else the machine does falls on all of them.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/release"
	"github.com/outrigger-mesh/outrigger/internal/process/cli"
)

const memoryWorkload = "memory"

// A bench is one run of the command.
type bench struct {
	selected            []string
	only                []string
	rounds              int
	duration            time.Duration
	profileDir          string
	binDir, releasedDir string
	// proxyCPU runs every proxy; loadCPU the load generator and the backend.
	proxyCPU, loadCPU int

	binaries, released lab.Binaries
	out, progress      io.Writer
}

func main() {
	var b bench
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure Outrigger beside its last release, HAProxy and nginx",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b.out, b.progress = cmd.OutOrStdout(), cmd.ErrOrStderr()
			if lab.Isolated() {
				return b.run(cmd.Context())
			}
			return b.isolate(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&b.selected, "workloads", workloadNames(), "the `names` of those to run")
	flags.StringSliceVar(&b.only, "contenders", contenderKinds, "the `kinds` to run")
	flags.IntVar(&b.rounds, "rounds", 5, "turns that each contender gets")
	flags.DurationVar(&b.duration, "duration", time.Second, "length of a turn, in whole seconds")
	flags.StringVar(&b.profileDir, "profile", "", "save the sidecars' CPU profiles in this `folder`, from an extra turn that is not counted")
	flags.StringVar(&b.binDir, "bin-dir", "bin", "the `folder` with Outrigger's programs")
	flags.StringVar(&b.releasedDir, "released-dir", "", "the `folder` with the programs to compare with; the default is to build the last release")
	flags.IntVar(&b.proxyCPU, "proxy-cpu", -1, "the `processor` for the proxies; -1 is the last")
	flags.IntVar(&b.loadCPU, "load-cpu", -1, "the `processor` for the load generator and the backend; -1 is the first")
	cli.Main(cmd)
}

func workloadNames() (names []string) {
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return append(names, memoryWorkload)
}

// isolate checks the flags, and runs the program again on the load's processor.
func (b *bench) isolate(ctx context.Context) error {
	if b.rounds < 0 || b.rounds == 0 && b.profileDir == "" || b.duration < time.Second || b.duration%time.Second != 0 {
		return errors.New("--rounds must be at least 1, or 0 with --profile, and --duration a whole number of seconds")
	}
	if err := errors.Join(allKnown(b.selected, workloadNames()), allKnown(b.only, contenderKinds)); err != nil {
		return err
	}
	if b.releasedDir == "" && slices.Contains(b.only, releasedKind) {
		dir, err := release.Build(ctx)
		if err != nil {
			return fmt.Errorf("%w\nor leave %s out of --contenders", err, releasedKind)
		}
		b.releasedDir = filepath.Join(dir, "bin")
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	if b.loadCPU < 0 {
		b.loadCPU = cpus[0]
	}
	if b.proxyCPU < 0 {
		b.proxyCPU = cpus[len(cpus)-1]
	}
	return lab.OnCPUs([]int{b.loadCPU}, func() error {
		// The copy can no longer see which processors there were to choose from.
		return lab.RunIsolatedCommand(ctx, cli.EnvName("released-dir")+"="+b.releasedDir,
			fmt.Sprint(cli.EnvName("proxy-cpu"), "=", b.proxyCPU), fmt.Sprint(cli.EnvName("load-cpu"), "=", b.loadCPU))
	})
}

func allKnown(names, known []string) error {
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%q is not one of %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

func (b *bench) run(ctx context.Context) (err error) {
	if err := lab.Prepare(); err != nil {
		return err
	}
	if b.binaries, err = lab.BinariesIn(b.binDir).Stage(); err != nil {
		return err
	}
	if slices.Contains(b.only, releasedKind) {
		if b.released, err = lab.BinariesIn(b.releasedDir).Stage(); err != nil {
			return err
		}
	}
	b.printSetting()
	var all []results
	for _, w := range workloads {
		if !slices.Contains(b.selected, w.name) {
			continue
		}
		r, err := b.measure(ctx, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		if b.rounds > 0 {
			r.print(b.out)
			all = append(all, r)
		}
	}
	if slices.Contains(b.selected, memoryWorkload) {
		if err := b.measureMemory(ctx); err != nil {
			return fmt.Errorf("%s: %w", memoryWorkload, err)
		}
	}
	printSummary(b.out, all)
	printAgainstRelease(b.out, all)
	return nil
}

func (b *bench) newLab(ctx context.Context) (*lab.Lab, error) {
	l, err := lab.New(lab.Options{Binaries: b.binaries, Flat: true})
	if err != nil {
		return nil, err
	}
	if err := l.StartController(ctx); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// roundsPerSetUp is small because two starts of one program can differ by 2%, as their memory happens to lie.
const roundsPerSetUp = 3

func (b *bench) measure(ctx context.Context, w workload) (results, error) {
	r := results{workload: w}
	for _, c := range w.contenders {
		if slices.Contains(b.only, c.kind) {
			r.rows = append(r.rows, row{contender: c})
		}
	}
	for first := 0; first == 0 || first < b.rounds; first += roundsPerSetUp {
		if err := b.runRounds(ctx, r, first, min(first+roundsPerSetUp, b.rounds)); err != nil {
			return r, err
		}
	}
	return r, nil
}

// runRounds starts the contenders anew, and gives them their turns in the rounds from first up to end.
func (b *bench) runRounds(ctx context.Context, r results, first, end int) error {
	const setUpTime = 2 * time.Minute
	w := r.workload
	ctx, cancel := context.WithTimeout(ctx, setUpTime+time.Duration((roundsPerSetUp+2)*len(r.rows)*4)*b.duration)
	defer cancel()
	l, err := b.newLab(ctx)
	if err != nil {
		return err
	}
	defer l.Close()
	var rigs []*rig
	for i, row := range r.rows {
		c := row.contender
		rig := &rig{bench: b, lab: l, workload: w, id: fmt.Sprint(c.kind, i)}
		defer rig.close()
		if err := rig.setUp(ctx, c); err != nil {
			return fmt.Errorf("set up %s: %w", c.title, err)
		}
		rigs = append(rigs, rig)
	}
	for round := first; round < end; round++ {
		fmt.Fprintf(b.progress, "%s: round %d of %d\n", w.name, round+1, b.rounds)
		if err := b.runRound(ctx, round, rigs, r); err != nil {
			return err
		}
	}
	for _, rig := range rigs {
		if b.profileDir != "" && end == b.rounds && len(rig.sidecars()) > 0 {
			if err := rig.profile(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// runRound adds a sample to each row. Each round, and each piece of one, starts with another contender.
func (b *bench) runRound(ctx context.Context, round int, rigs []*rig, r results) error {
	if r.workload.load.steady {
		samples, err := runSteadyRound(ctx, rigs, b.duration)
		for i, s := range samples {
			r.rows[i].samples = append(r.rows[i].samples, s)
		}
		return err
	}
	length := cmp.Or(r.workload.piece, b.duration)
	for piece := range int(b.duration / length) {
		for turn := range rigs {
			i := (round + piece + turn) % len(rigs)
			row := &r.rows[i]
			s, err := rigs[i].turn(ctx, length)
			switch {
			case err != nil:
				return fmt.Errorf("%s: %w", row.title, err)
			case piece == 0:
				row.samples = append(row.samples, s)
			default:
				row.samples[round] = row.samples[round].add(s)
			}
		}
	}
	return nil
}

func (b *bench) saveProfile(name string, profile []byte) error {
	if err := os.MkdirAll(b.profileDir, 0o755); err != nil {
		return err
	}
	file := filepath.Join(b.profileDir, name+".prof")
	fmt.Fprintf(b.progress, "go tool pprof %s\n", file)
	return os.WriteFile(file, profile, 0o644)
}
