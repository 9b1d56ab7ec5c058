package xdstest

import (
	"net"
	"sync"
)

// Freezer is a listener whose open connections can be made to swallow all bytes, both ways, while TCP stays up.
// Later connections work, as when a middlebox has lost its state.
type Freezer struct {
	net.Listener

	mu sync.Mutex
	// accepted counts connections, and the first frozen of them are.
	accepted, frozen int
}

// Freeze stalls every connection accepted so far.
func (f *Freezer) Freeze() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.frozen = f.accepted
}

// Accept implements net.Listener.
func (f *Freezer) Accept() (net.Conn, error) {
	conn, err := f.Listener.Accept()
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.accepted++
	return &freezable{Conn: conn, owner: f, number: f.accepted}, nil
}

type freezable struct {
	net.Conn
	owner  *Freezer
	number int
}

func (c *freezable) frozen() bool {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	return c.number <= c.owner.frozen
}

func (c *freezable) Read(buffer []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(buffer); err != nil || !c.frozen() {
			return n, err
		}
	}
}

func (c *freezable) Write(buffer []byte) (int, error) {
	if c.frozen() {
		return len(buffer), nil
	}
	return c.Conn.Write(buffer)
}
