//go:build !linux

package intercept

import "errors"

func (addressSet) add() error    { return errors.ErrUnsupported }
func (addressSet) remove() error { return errors.ErrUnsupported }
func (localRoute) add() error    { return errors.ErrUnsupported }
func (localRoute) remove() error { return errors.ErrUnsupported }

func (blackholeRoute) add() error    { return errors.ErrUnsupported }
func (blackholeRoute) remove() error { return errors.ErrUnsupported }

func hasInboundConnections(Family) bool { return false }
