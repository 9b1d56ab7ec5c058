package sidecar

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/internal/process/cli"
	"github.com/outrigger-mesh/outrigger/internal/process/follow"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/admin"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/telemetry"
	"github.com/outrigger-mesh/outrigger/internal/sidecar/traces"
)

// dataPath is what takes configuration.
type dataPath interface {
	SetSelf(*mesh.Self)
	SetDestination(*mesh.Destination)
	SetConnected(bool)
}

// sink passes configuration on to the data path, and applies the annotations that concern the process.
type sink struct {
	dataPath
	now       func() time.Time
	journal   *telemetry.Journal
	level     zap.AtomicLevel
	flagLevel zapcore.Level
	accessLog *telemetry.AccessLog
	spans     *traces.Exporter

	mu sync.Mutex
	// appliedLevel keeps an unrelated update from undoing a level set through the admin port.
	appliedLevel zapcore.Level
	self         *mesh.Self
	// fromFile, unless it is nil, replaces the pod's annotations.
	fromFile policy.Annotations
	// settings and connected are as last published, to tell what has changed.
	settings  []policy.Setting
	connected bool
}

func (s *sink) SetConnected(connected bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case connected && !s.connected:
		s.note("connected to the control plane")
	case !connected && s.connected:
		s.note("lost the control plane")
	}
	s.connected = connected
	s.dataPath.SetConnected(connected)
}

func (s *sink) note(message string) {
	s.journal.Add(report.Event{Time: s.now(), Kind: report.EventConfig, Message: message})
}

func (s *sink) noteChanges(settings []policy.Setting) {
	for i, before := range s.settings {
		if now := settings[i]; now.Value != before.Value {
			s.note(fmt.Sprintf("%s changed from %s to %s (%s)", now.Name, before.Value, now.Value, now.Source))
		}
	}
	s.settings = settings
}

func (s *sink) SetSelf(self *mesh.Self) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.self = self
	s.publish()
}

func (s *sink) publish() {
	if s.self == nil {
		return
	}
	self := *s.self
	if s.fromFile != nil {
		self.PodAnnotations = s.fromFile
	}
	receiving, settings := policy.ResolveReceiving(admin.Layers(&self)...)
	level := s.flagLevel
	if slices.ContainsFunc(settings, func(s policy.Setting) bool { return s.Name == "log-level" && s.Source != policy.FromDefault }) {
		level = receiving.LogLevel
	}
	if level != s.appliedLevel {
		s.appliedLevel = level
		s.level.SetLevel(level)
	}
	s.accessLog.ShowQuery(receiving.AccessLogQuery)
	s.accessLog.SetEnabled(receiving.AccessLog)
	s.spans.Configure(receiving.TraceEndpoint, traces.Source{
		Version: cli.Version(), Pod: self.Pod, Workload: self.Caller.Workload, UID: self.UID, Node: self.Node,
	})
	_, calling := policy.ResolveCall(admin.Layers(&self)...)
	s.noteChanges(append(settings, calling...))
	s.dataPath.SetSelf(&self)
}

// readAnnotations must succeed before the sidecar starts, since the file may say who is allowed in.
func (s *sink) readAnnotations(path string) error {
	text, err := follow.ReadFile(path)
	if err != nil {
		return fmt.Errorf("--annotations-file: %w", err)
	}
	return s.useAnnotations(path, text)
}

func (s *sink) followAnnotations(ctx context.Context, path string, log *zap.Logger) {
	use := func(contents [][]byte) error { return s.useAnnotations(path, contents[0]) }
	follow.NewFiles(path).Follow(ctx, use, func(err error) {
		if err != nil {
			log.Warn("cannot read the annotations; keeping those that were read before", zap.Error(err))
		}
	})
}

func (s *sink) useAnnotations(path string, text []byte) error {
	annotations, err := parseAnnotations(strings.TrimPrefix(string(text), "\uFEFF"))
	if err != nil {
		return fmt.Errorf("%s:%w", path, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fromFile = annotations
	s.publish()
	return nil
}

// annotationKey is strict so that a file in another format or encoding is an error, and not a pod with no policy.
var annotationKey = regexp.MustCompile(`^[\w./-]+$`)

// parseAnnotations reads the downward API's format: key="value" on each line, quoted as in Go.
// People who write the file themselves may leave the quotes out, and add comments.
func parseAnnotations(text string) (policy.Annotations, error) {
	all := map[string]string{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		key, value, ok := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if strings.HasPrefix(value, `"`) {
			var err error
			value, err = strconv.Unquote(value)
			ok = err == nil
		}
		if !ok || !annotationKey.MatchString(key) {
			return nil, fmt.Errorf(`%d: want key="value", as in %smtls="strict"`, i+1, policy.Prefix)
		}
		all[key] = value
	}
	annotations := policy.Select(all)
	if annotations == nil {
		annotations = policy.Annotations{}
	}
	return annotations, nil
}
