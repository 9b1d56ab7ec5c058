// Package provider reads certificates from files that something else keeps fresh, as gRPC's file_watcher
// provider does, and makes TLS client configurations from them.
package provider

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/process/follow"
)

const (
	// defaultRefresh is gRPC's.
	defaultRefresh = 10 * time.Minute
	// retryRefresh applies while the files cannot be read, since an agent may be about to write them.
	retryRefresh = time.Second
)

// Files names what a provider reads. Either the root or the pair may be left out.
type Files struct {
	Certificate, Key, Roots string
	Refresh                 time.Duration
}

// Provider holds the last good content of some files. Its readers never touch the disk.
type Provider struct {
	files    Files
	identity atomic.Pointer[loaded[tls.Certificate]]
	roots    atomic.Pointer[loaded[x509.CertPool]]
}

// loaded has a value, or the reason why there has never been one.
type loaded[T any] struct {
	value *T
	err   error
}

// New reads the files once. Their absence is no error yet.
func New(files Files) (*Provider, error) {
	switch {
	case (files.Certificate == "") != (files.Key == ""):
		return nil, errors.New("certificate_file and private_key_file must be given together")
	case files.Refresh < 0:
		return nil, errors.New("refresh_interval is negative")
	case files.Refresh == 0:
		files.Refresh = defaultRefresh
	}
	p := &Provider{files: files}
	_ = p.read() // Run reports it, and so does every handshake.
	return p, nil
}

// HasIdentity reports whether the provider is meant to have a certificate and key.
func (p *Provider) HasIdentity() bool { return p.files.Certificate != "" }

// HasRoots reports whether the provider is meant to have roots.
func (p *Provider) HasRoots() bool { return p.files.Roots != "" }

// Run reads the files again and again until ctx ends.
func (p *Provider) Run(ctx context.Context, log *zap.Logger) {
	failing := false
	for {
		wait := p.files.Refresh
		err := p.read()
		if err != nil {
			wait = min(wait, retryRefresh)
			if !failing {
				log.Warn("cannot read certificate files", zap.Error(err))
			}
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (p *Provider) read() error {
	var identityErr, rootsErr error
	if p.HasIdentity() {
		identity, err := p.readIdentity()
		identityErr = keep(&p.identity, identity, err)
	}
	if p.HasRoots() {
		roots, err := p.readRoots()
		rootsErr = keep(&p.roots, roots, err)
	}
	return errors.Join(identityErr, rootsErr)
}

func (p *Provider) readIdentity() (*tls.Certificate, error) {
	chain, chainErr := follow.ReadFile(p.files.Certificate)
	key, keyErr := follow.ReadFile(p.files.Key)
	if err := cmp.Or(chainErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := pki.ParsePair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s with %s: %w", p.files.Certificate, p.files.Key, err)
	}
	return pair.TLS(), nil
}

func (p *Provider) readRoots() (*x509.CertPool, error) {
	text, err := follow.ReadFile(p.files.Roots)
	if err != nil {
		return nil, err
	}
	roots, err := pki.ParseCertificates(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.files.Roots, err)
	}
	return pki.Pool(roots), nil
}

// keep stores a reading, unless it failed and an earlier one did not: a file may be half-written.
func keep[T any](into *atomic.Pointer[loaded[T]], value *T, err error) error {
	if err == nil {
		into.Store(&loaded[T]{value: value})
	} else if last := into.Load(); last == nil || last.err != nil {
		into.Store(&loaded[T]{err: err})
	}
	return err
}
