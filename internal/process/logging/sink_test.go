package logging

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"go.uber.org/zap"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestABlockedPipeLosesWholeLinesAndCountsThem(t *testing.T) {
	reader, writer := io.Pipe()
	sink := NewSink(writer)
	log := NewLogger(sink, zap.NewAtomicLevel())
	const lines = 4000
	for range lines {
		log.Info(strings.Repeat("x", 1000))
	}
	if sink.Dropped() == 0 {
		t.Fatal("4 MB were queued for a pipe that nobody reads")
	}
	go func() {
		sink.Close()
		<-sink.stopped
		writer.Close()
	}()
	written, _ := io.ReadAll(reader)
	arrived := uint64(0)
	for line := range bytes.Lines(written) {
		if !json.Valid(line) {
			t.Fatalf("a line was cut: %q", line)
		}
		arrived++
	}
	if arrived+sink.Dropped() != lines {
		t.Errorf("%d arrived and %d were dropped, of %d", arrived, sink.Dropped(), lines)
	}
}

func TestCloseGivesUpOnAStuckPipe(t *testing.T) {
	reader, writer := io.Pipe()
	sink := NewSink(writer)
	sink.Write([]byte("{}\n"))
	sink.Close()
	reader.Close()
	<-sink.stopped
	if sink.Dropped() != 1 {
		t.Errorf("dropped = %d, want the line that could not be written", sink.Dropped())
	}
}

func TestControlCharactersStayText(t *testing.T) {
	var out bytes.Buffer
	sink := NewSink(&out)
	NewLogger(sink, zap.NewAtomicLevel()).Info("seen", zap.String("path", "/a\n\x1b[2J\u009b"))
	sink.Close()
	<-sink.stopped
	if want := `"path":"/a\n\u001b[2J\u009b"}` + "\n"; !strings.HasSuffix(out.String(), want) {
		t.Errorf("logged %q, want it to end in %q", out.String(), want)
	}
}
