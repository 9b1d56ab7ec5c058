package ads

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/process/statefile"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/store"
)

const (
	// restoreAfter is how long a new process waits for a server before it starts from the stored configuration.
	// A server is asked first because the pod's policy may have been tightened while no sidecar was running.
	restoreAfter = time.Second
	// saveEvery is the least time between two writes that only changed destinations cause.
	saveEvery = time.Second
	// maxSnapshotBytes bounds the stored resources. The file is larger, since JSON holds them in base64.
	maxSnapshotBytes = 4 << 20
	maxStateBytes    = 6 << 20
)

// errRestoreDue ends a first stream that has brought no configuration, so that the next can say what is cached.
var errRestoreDue = fmt.Errorf("the pod's configuration did not arrive within %v", restoreAfter)

// storedConfig is the content of the state file.
type storedConfig struct {
	owner
	store.Snapshot
}

// owner says whose configuration a file holds.
type owner struct {
	Pod    string `json:"pod"`
	Node   string `json:"node"`
	Server string `json:"server"`
}

func (c *Client) owner() owner {
	o := owner{Pod: c.options.Store.Pod, Node: c.options.Node.GetId(), Server: c.options.Servers[0].Name}
	if !c.isController() {
		o.Pod = c.options.Store.Self.Pod
	}
	return o
}

// stateKeeper is the part of a Client that keeps the configuration across restarts.
type stateKeeper struct {
	file statefile.File
	// loaded is what an earlier process stored, until it is restored at restoreAt or a server makes it useless.
	loaded    *store.Snapshot
	restoreAt time.Time
	// changed says that the store may differ from the file, which was last brought up to date at savedAt.
	changed  bool
	savedAt  time.Time
	savedSum [sha256.Size]byte
	// failing and overLimit keep a lasting problem from being logged at every write.
	failing, overLimit bool
}

// saveDue returns when the file is next to be written, or the zero time.
func (k *stateKeeper) saveDue() time.Time {
	if !k.changed {
		return time.Time{}
	}
	return k.savedAt.Add(saveEvery)
}

// savingSink stores the pod's own configuration before it takes effect. A sidecar that has enforced a policy
// therefore never comes back with an earlier one.
type savingSink struct {
	store.Sink
	client *Client
}

func (s savingSink) SetSelf(self *mesh.Self) {
	s.client.state.loaded, s.client.state.restoreAt = nil, time.Time{}
	s.client.save(time.Now())
	s.Sink.SetSelf(self)
}

// loadState reads what an earlier process stored.
func (c *Client) loadState(now time.Time) {
	c.state.file = statefile.File{Path: c.options.StateFile, Version: 1, MaxBytes: maxStateBytes}
	snapshot, err := c.readState()
	switch {
	case err == nil:
		c.state.loaded, c.state.restoreAt = snapshot, now.Add(restoreAfter)
	case !errors.Is(err, fs.ErrNotExist):
		c.log.Warn("ignoring the stored configuration", zap.Error(err))
	}
}

func (c *Client) readState() (*store.Snapshot, error) {
	content, err := c.state.file.Read()
	if err != nil {
		return nil, err
	}
	var stored storedConfig
	if err := json.Unmarshal(content, &stored); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", c.state.file.Path, err)
	}
	if stored.owner != c.owner() {
		return nil, fmt.Errorf("%s is what %s sent to %q as node %q", c.state.file.Path, stored.Server, stored.Pod, stored.Node)
	}
	return &stored.Snapshot, nil
}

// restore starts from the stored configuration, if there is one that is still of use. No stream may be open.
func (c *Client) restore(now time.Time) {
	snapshot := c.state.loaded
	if snapshot == nil {
		return
	}
	c.state.loaded, c.state.restoreAt = nil, time.Time{}
	c.log.Warn("starting from the stored configuration", zap.Int("addresses", len(snapshot.Addresses)))
	if c.options.OnRestore != nil {
		c.options.OnRestore(snapshot.Addresses)
	}
	c.sink.SetConnected(false)
	c.forgetVersions()
	c.store.Restore(now, *snapshot)
	c.report(func(s *Status) { s.Restored = true })
	c.settle(now)
}

// save brings the file up to date.
func (c *Client) save(now time.Time) {
	k := &c.state
	k.changed, k.savedAt = false, now
	snapshot, omitted := c.store.Snapshot(maxSnapshotBytes)
	if omitted > 0 && !k.overLimit {
		c.log.Warn("the configuration is too large to store whole; a restart will not know every destination", zap.Int("omitted", omitted))
	}
	k.overLimit = omitted > 0

	err := k.write(storedConfig{owner: c.owner(), Snapshot: snapshot})
	if err != nil && !k.failing {
		c.log.Warn("cannot store the configuration; a restart will have to wait for the server", zap.Error(err))
	}
	k.failing = err != nil
}

func (k *stateKeeper) write(config storedConfig) error {
	content, err := json.Marshal(config)
	if err != nil {
		return errors.Join(err, k.file.Remove())
	}
	sum := sha256.Sum256(content)
	if sum == k.savedSum && !k.failing {
		return nil
	}
	k.savedSum = sum
	return k.file.Write(content)
}
