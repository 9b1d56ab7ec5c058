package inspect

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"sync"

	"github.com/spf13/cobra"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/process/printable"
)

const (
	// maxRecordBytes is far above what a sidecar sends, even with every byte escaped.
	maxRecordBytes = 1 << 20
	// maxTappedPods bounds the port-forwards that one tap holds open.
	maxTappedPods = 100
)

// tapEvent is one of three things: a tap has opened, has a record's text, or has ended with an error.
type tapEvent struct {
	opened bool
	text   []byte
	err    error
}

// printTaps merges the sidecars' taps until it has printed limit records, or the last tap has ended.
func (t *target) printTaps(cmd *cobra.Command, sidecars clients, query url.Values, limit int) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	events := make(chan tapEvent)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	for _, sidecar := range sidecars {
		readers.Go(func() {
			send := func(e tapEvent) {
				select {
				case events <- e:
				case <-ctx.Done():
				}
			}
			send(tapEvent{err: t.readTap(ctx, sidecar, query, send)})
		})
	}
	left, printed, announced := len(sidecars), 0, false
	for limit == 0 || printed < limit {
		var e tapEvent
		select {
		case e = <-events:
		case <-ctx.Done():
			return ctx.Err()
		}
		switch {
		case e.err != nil && left == 1:
			return e.err
		case e.err != nil:
			left--
			cmd.PrintErrln(e.err)
		case e.opened && !announced:
			announced = true
			cmd.PrintErrln("Waiting for requests to finish. Ctrl-C stops.")
		case !e.opened:
			printed++
			if _, err := cmd.OutOrStdout().Write(e.text); err != nil {
				return err
			}
		}
	}
	return nil
}

// readTap returns why the tap ended.
func (t *target) readTap(ctx context.Context, sidecar *client, query url.Values, send func(tapEvent)) error {
	stream, err := sidecar.open(ctx, "/tap", query)
	if err != nil {
		return err
	}
	defer stream.Close()
	send(tapEvent{opened: true})
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, maxRecordBytes)
	for {
		var record api.Record
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &record) != nil {
			return fmt.Errorf("the tap ended; has the sidecar of %s stopped? %s", sidecar.name, plain(cmp.Or(lines.Err(), io.EOF).Error()))
		}
		if t.output == jsonFormat {
			send(tapEvent{text: printable.JSON(withPod([]byte(lines.Text()+"\n"), sidecar.label))})
		} else {
			var s printer
			s.record(record, sidecar.label)
			send(tapEvent{text: []byte(s.String())})
		}
	}
}
