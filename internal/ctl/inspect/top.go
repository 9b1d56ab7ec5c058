package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
)

const (
	shortestInterval = 100 * time.Millisecond
	// Each line is overwritten in place, which does not flicker as clearing the screen does.
	cursorHome, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
)

// frame is one refresh of top, and one line of its JSON.
type frame struct {
	Pod          string        `json:"pod,omitempty"`
	Now          time.Time     `json:"now"`
	Traffic      []api.Traffic `json:"traffic"`
	Destinations []api.Summary `json:"destinations"`
	// Destination is the one that was asked for, if any.
	Destination *api.Destination `json:"destination,omitempty"`
}

type top struct {
	target
	interval time.Duration
	count    int
	all      bool
}

// Top returns the top command.
func Top() *cobra.Command {
	var t top
	cmd := &cobra.Command{
		Use:   "top TARGET [ADDRESS]",
		Short: "Watch a pod's rates, errors and latencies",
		Long: "Watch a pod's rates, errors and latencies over the last ten seconds. With ADDRESS, also watch that\n" +
			"destination's backends. On a terminal it refreshes until interrupted; otherwise it prints once.",
		Example: "  outrigger top -n shop -l app=web\n  outrigger top shop/web-6d4b75cb6d-x2k9q payments:80",
		RunE:    t.run,
	}
	t.attach(cmd, 0, 1)
	cmd.Flags().DurationVar(&t.interval, "interval", time.Second, "time between refreshes")
	cmd.Flags().IntVar(&t.count, "count", 0, "stop after `N` refreshes; 0 is never (default: 0 on a terminal, else 1)")
	cmd.Flags().BoolVar(&t.all, "all", false, "also list the backends outside the pod's window")
	return cmd
}

func (t *top) run(cmd *cobra.Command, args []string) error {
	if t.interval < shortestInterval || t.count < 0 {
		return fmt.Errorf("--interval must be at least %v, and --count not negative", shortestInterval)
	}
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	sidecars, args, err := t.connect(ctx, args, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer sidecars.close()
	addresses := map[*client][]string{}
	for _, sidecar := range sidecars {
		addresses[sidecar] = slices.Clone(args)
	}
	if _, _, onTerminal := terminalSize(out); !onTerminal && !cmd.Flags().Changed("count") {
		t.count = 1
	}
	for shown := 1; ; shown++ {
		if err := t.refresh(ctx, sidecars, addresses, out); err != nil || shown == t.count {
			return unlessInterrupted(ctx, err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(t.interval):
		}
	}
}

func unlessInterrupted(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil
	}
	return err
}

// refresh prints one frame. It goes on without the pods that fail, as some do in a rollout, until none is left.
func (t *top) refresh(ctx context.Context, sidecars clients, addresses map[*client][]string, out io.Writer) error {
	var parts strings.Builder
	failure := sidecars.printEach(ctx, &parts, t.output.between(), func(ctx context.Context, sidecar *client, part io.Writer) error {
		return t.printOne(ctx, sidecar, addresses[sidecar], part)
	})
	text := parts.String()
	if text == "" {
		return failure
	}
	if t.output == tableFormat && t.count != 1 {
		if failure != nil {
			text = failure.Error() + "\n\n" + text
		}
		if width, height, onTerminal := terminalSize(out); onTerminal {
			text = repaint(text, width, height)
		} else {
			text += "\n"
		}
	}
	if _, err := io.WriteString(out, text); err != nil || t.count != 1 {
		return err
	}
	return failure
}

func (t *top) printOne(ctx context.Context, sidecar *client, address []string, out io.Writer) error {
	var chosen *api.Destination
	if len(address) > 0 {
		answer, _, err := get[api.Explanation](ctx, sidecar, "/explain", url.Values{"addr": address})
		if err != nil {
			return err
		}
		chosen = &answer.Destination
		address[0] = chosen.Address.String() // One DNS lookup is enough.
	}
	status, _, err := get[api.Status](ctx, sidecar, "/status", nil)
	if err != nil {
		return err
	}
	if t.output == jsonFormat {
		line, err := json.Marshal(frame{status.Pod.Name, status.Now, status.Traffic, status.Destinations, chosen})
		if err != nil {
			return err
		}
		return printJSON(out, append(line, '\n'))
	}

	var s printer
	heading := fmt.Sprintf("%s  %s  %s", status.Now.Local().Format(time.TimeOnly), status.Pod.Name, readiness(status))
	if n := len(status.Findings); n > 0 {
		heading += fmt.Sprintf("  problems: %d (see outrigger status)", n)
	}
	s.line(heading)
	s.traffic(status)
	if chosen != nil {
		s.backends(*chosen, status.Now, t.all)
	}
	return s.print(out)
}

func terminalSize(out io.Writer) (width, height int, ok bool) {
	file, ok := out.(*os.File)
	if !ok {
		return 0, 0, false
	}
	width, height, err := term.GetSize(int(file.Fd()))
	return width, height, err == nil && width > 1 && height > 1
}

// repaint cuts text to the screen, so that nothing scrolls or wraps.
func repaint(text string, width, height int) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	screen := cursorHome
	for _, line := range lines[:min(len(lines), height-1)] {
		screen += fmt.Sprintf("%.*s%s\n", width-1, line, clearLine)
	}
	return screen + clearBelow
}
