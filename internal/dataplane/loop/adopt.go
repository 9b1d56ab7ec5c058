package loop

// Adopt takes over one end of a pair of Unix sockets, as if it had been accepted. The descriptor must not
// block. It is closed if that fails.
func (l *Loop) Adopt(fd int) (*Socket, error) {
	if l.stopped {
		closeNow(fd)
		return nil, ErrEnded
	}
	return l.adopt(fd, accepted)
}
