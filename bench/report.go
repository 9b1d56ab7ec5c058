package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

func (b *bench) printSetting() {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	fmt.Fprintf(b.out, "%s, Linux %s, %s, HAProxy %s, nginx %s.\n", firstMatch(cpuinfo, `model name\s*: (.*)`),
		firstMatch(kernel, `([\d.]+)`), runtime.Version(), versionOf("haproxy"), versionOf("nginx"))
	if slices.Contains(b.only, releasedKind) {
		version, _ := exec.Command(b.released.Sidecar, "--version").Output()
		fmt.Fprintf(b.out, "The release is %s.\n", firstMatch(version, `version (\S+)`))
	}
	fmt.Fprintf(b.out, "Proxies share processor %d; the load generator and the backend share processor %d.\n", b.proxyCPU, b.loadCPU)
	fmt.Fprintf(b.out, "Medians of %d interleaved turns of %v, with the least and the most. CPU is that of all proxies on the path.\n\n", b.rounds, b.duration)
}

func versionOf(program string) string {
	output, _ := exec.Command(program, "-v").CombinedOutput()
	return firstMatch(output, `(\d+\.\d+\.\d+)`)
}

func firstMatch(text []byte, pattern string) string {
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return "(unknown)"
}

func (r results) print(out io.Writer) {
	table := [][]string{{""}}
	for _, f := range r.workload.columns {
		table[0] = append(table[0], f.title)
	}
	for _, row := range r.rows {
		cells := []string{row.title}
		for _, f := range r.workload.columns {
			cell := ""
			if s, ok := r.spread(row, f); ok {
				cell = fmt.Sprintf("%s (%s to %s)", number(s.median), number(s.least), number(s.most))
			}
			cells = append(cells, cell)
		}
		table = append(table, cells)
	}
	fmt.Fprintf(out, "### %s (`%s`)\n\n", r.workload.title, r.workload.name)
	printTable(out, table)
}

func printSummary(out io.Writer, all []results) {
	table := [][]string{{"Work", "Figure", "Outrigger", "Best peer", "Ratio", "Target"}}
	for _, r := range all {
		for _, t := range r.workload.targets {
			if line := r.judge(t); line != nil {
				table = append(table, line)
			}
		}
	}
	if len(table) > 1 {
		fmt.Fprint(out, "### Summary\n\n")
		printTable(out, table)
	}
}

func printAgainstRelease(out io.Writer, all []results) {
	table := [][]string{{"Work", "Figure", "Today", "Release", "Ratio"}}
	for _, r := range all {
		for _, f := range r.workload.columns {
			if line := r.againstRelease(f); line != nil {
				table = append(table, line)
			}
		}
	}
	if len(table) > 1 {
		fmt.Fprint(out, "### Against the release\n\n")
		printTable(out, table)
	}
}

// printTable prints Markdown. The first row is the heading.
func printTable(out io.Writer, rows [][]string) {
	for _, cells := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
	}
	fmt.Fprintln(out)
}

func number(value float64) string {
	if math.Abs(value) < 100 {
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.0f", value)
}
