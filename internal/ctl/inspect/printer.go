package inspect

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/ctl/figure"
	"github.com/outrigger-mesh/outrigger/internal/process/printable"
)

const none = figure.None

func plain(text string) string { return printable.Text(text) }

// printer builds the text that a command prints. It escapes control characters, since most of the text comes from peers.
type printer struct {
	text  bytes.Buffer
	table *tabwriter.Writer
}

// row adds a row to the current table, or starts one.
func (s *printer) row(cells ...string) {
	if s.table == nil {
		s.table = tabwriter.NewWriter(&s.text, 0, 0, 2, ' ', 0)
	}
	for i := range cells {
		cells[i] = plain(cells[i])
	}
	fmt.Fprintln(s.table, strings.Join(cells, "\t"))
}

func (s *printer) endTable() {
	if s.table != nil {
		s.table.Flush()
		s.table = nil
	}
}

func (s *printer) line(text string) {
	s.endTable()
	s.text.WriteString(plain(text) + "\n")
}

// gap adds an empty line, unless nothing has been written yet.
func (s *printer) gap() {
	s.endTable()
	if s.text.Len() > 0 {
		s.text.WriteByte('\n')
	}
}

func (s *printer) String() string {
	s.endTable()
	return s.text.String()
}

func (s *printer) print(out io.Writer) error {
	_, err := io.WriteString(out, s.String())
	return err
}

func printJSON(out io.Writer, encoded []byte) error {
	_, err := out.Write(printable.JSON(encoded))
	return err
}

func formatAge(d time.Duration) string {
	d = max(d, 0)
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0fs", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}
