package mtls

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"time"

	"go.uber.org/zap"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/process/statefile"
)

// stateFile holds the chain and then the key, as PEM. It holds no roots: those always come from their own file,
// so that a root which has been withdrawn does not come back with a restart.
func (c *Credentials) stateFile() statefile.File {
	return statefile.File{Path: c.options.StateFile, Version: 1, MaxBytes: 256 << 10}
}

// store keeps a certificate for the next process.
func (c *Credentials) store(pair pki.Pair) {
	if c.options.StateFile == "" {
		return
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.Key)
	if err == nil {
		text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
		err = c.stateFile().Write(append(pki.EncodeCertificates(pair.Chain...), text...))
	}
	if err != nil {
		c.options.Log.Warn("cannot store the certificate; a restart will have to wait for a new one", zap.Error(err))
	}
}

// restore takes the certificate that an earlier process stored, if it is valid now under the present roots.
// It leaves renewAt alone, so a new certificate is still asked for at once.
func (c *Credentials) restore() {
	if c.options.StateFile == "" {
		return
	}
	err := c.useStored()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.options.Log.Warn("ignoring the stored certificate", zap.Error(err))
	}
}

func (c *Credentials) useStored() error {
	text, err := c.stateFile().Read()
	if err != nil {
		return err
	}
	pair, err := pki.ParsePair(text, text)
	if err != nil {
		return err
	}
	id, err := pki.Verify(pair.Chain, c.current.Load().pool, time.Now())
	if err != nil {
		return err
	}
	c.update(func(next *snapshot) { next.setCertificate(id, pair) })
	return nil
}
