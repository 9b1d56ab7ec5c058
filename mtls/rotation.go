package mtls

import (
	"crypto/x509"
	"time"
)

// firstRotationCheck is the shortest wait between renewals during a rotation.
const firstRotationCheck = 4 * time.Second

// rotation follows a change of root. When a second root appears, the authority may start to sign with it at any
// time. The sidecar therefore renews at growing intervals until its issuer changes. That lets an operator withdraw
// the old root after minutes, without waiting for every certificate to expire.
type rotation struct {
	// began is zero if no rotation is under way.
	began  time.Time
	issuer string
}

func (r *rotation) rootsChanged(roots []*x509.Certificate, now time.Time) {
	*r = rotation{}
	if len(roots) > 1 {
		r.began = now
	}
}

// renewWithin returns how soon leaf should be renewed, or false if no rotation is under way.
func (r *rotation) renewWithin(leaf *x509.Certificate, now time.Time) (time.Duration, bool) {
	issuer := string(leaf.RawIssuer) + string(leaf.AuthorityKeyId)
	if r.issuer != "" && r.issuer != issuer {
		r.began = time.Time{}
	}
	r.issuer = issuer
	return max(now.Sub(r.began), firstRotationCheck), !r.began.IsZero()
}
