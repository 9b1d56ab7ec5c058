package sidecar

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// connLimiter bounds the connections to one port. Past the limit it closes a connection of the host that has the
// most. If it refused new connections instead, one pod could keep the kubelet's probes out by holding many open.
type connLimiter struct {
	limit int

	mu sync.Mutex
	// conns is in the order of their last change of state.
	conns []trackedConn
}

type trackedConn struct {
	conn   net.Conn
	host   string
	active bool
}

// track is an http.Server's ConnState.
func (l *connLimiter) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if state != http.StateNew {
		i := slices.IndexFunc(l.conns, func(v trackedConn) bool { return v.conn == conn })
		if i < 0 {
			return // The limiter has closed it.
		}
		l.conns = slices.Delete(l.conns, i, i+1)
	}
	if state == http.StateClosed || state == http.StateHijacked {
		return
	}
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	l.conns = append(l.conns, trackedConn{conn, host, state == http.StateActive})
	if len(l.conns) > l.limit {
		i := l.toClose()
		l.conns[i].conn.Close()
		l.conns = slices.Delete(l.conns, i, i+1)
	}
}

// toClose picks, from the host with the most connections, the oldest that has no request, or else the oldest.
func (l *connLimiter) toClose() int {
	perHost := map[string]int{}
	for _, v := range l.conns {
		perHost[v.host]++
	}
	worst := 0
	for i, v := range l.conns {
		other := l.conns[worst]
		if lead := perHost[v.host] - perHost[other.host]; lead > 0 || lead == 0 && other.active && !v.active {
			worst = i
		}
	}
	return worst
}
