package route

import "time"

// reconnectWait is how long after a stream has ended the control plane may still be about to answer. Servers end
// streams as a matter of course, and the next one is usually open well within this time.
const reconnectWait = time.Second

// SetConnected says whether the control plane can be asked.
func (t *Table) SetConnected(connected bool) {
	now := t.Now()
	if !connected && (t.Pod.Connected || t.disconnectedAt.IsZero()) {
		t.disconnectedAt = now
	}
	t.Pod.SetConnected(now, connected)
}
