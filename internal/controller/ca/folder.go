package ca

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outrigger-mesh/outrigger/internal/identity/pki"
	"github.com/outrigger-mesh/outrigger/internal/identity/token"
	"github.com/outrigger-mesh/outrigger/internal/process/follow"
)

const (
	tokenKeyName = "token.key"
	// unfinishedName exists while a new authority is being written, so that what a crash left behind
	// can be told from a user's incomplete set of files, which must never be overwritten.
	unfinishedName = ".unfinished"

	publicMode, privateMode fs.FileMode = 0o644, 0o600
)

// Folder is a Store in a directory, which also holds the key for tokens.
type Folder struct {
	dir    string
	files  *follow.Files
	tokens *token.Key
}

// OpenFolder opens dir, and fills it if it holds no authority. Any number of processes may do so at once.
func OpenFolder(dir string) (*Folder, error) {
	f := &Folder{dir: dir}
	f.files = follow.NewFiles(f.path(pki.ChainName), f.path(pki.KeyName), f.path(pki.RootsName))
	if err := f.open(); err != nil {
		return nil, fmt.Errorf("%s: %w", f, err)
	}
	return f, nil
}

// Tokens returns the key that makes and verifies this folder's tokens.
func (f *Folder) Tokens() *token.Key { return f.tokens }

func (f *Folder) String() string { return "authority folder " + f.dir }

// Interval implements Store.
func (*Folder) Interval() time.Duration { return follow.PollInterval }

// Load implements Store.
func (f *Folder) Load(ctx context.Context) (Material, error) {
	contents, err := f.files.Read(ctx)
	if err != nil {
		return Material{}, err
	}
	return Material{Chain: contents[0], Key: contents[1], Roots: contents[2]}, nil
}

func (f *Folder) open() error {
	// Sidecars, which run as another user, read ca.crt from here.
	if err := os.MkdirAll(f.dir, 0o755); err != nil { // The keys have modes of their own.
		return err
	}
	lock, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("locking: %w", err)
	}

	version, err := follow.ReadFile(f.path(VersionName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := CheckVersion(version); err != nil {
		return err
	}
	switch missing := f.missing(pki.ChainName, pki.KeyName, pki.RootsName); {
	case len(missing) == 3, f.has(unfinishedName):
		if err := f.fill(lock); err != nil {
			return err
		}
	case len(missing) > 0:
		return fmt.Errorf("it lacks %s; supply all of %s, %s and %s, or none to have an authority made",
			strings.Join(missing, " and "), pki.ChainName, pki.KeyName, pki.RootsName)
	}
	if !f.has(tokenKeyName) {
		if err := f.write(tokenKeyName, token.GenerateKey(), privateMode); err != nil {
			return fmt.Errorf("making %s: %w", tokenKeyName, err)
		}
	}
	key, err := follow.ReadFile(f.path(tokenKeyName))
	if err != nil {
		return err
	}
	if f.tokens, err = token.ParseKey(key, time.Now); err != nil {
		return fmt.Errorf("%s: %w", tokenKeyName, err)
	}
	return nil
}

func (f *Folder) fill(dir *os.File) error {
	material, err := Generate(time.Now())
	if err != nil {
		return err
	}
	for _, file := range []struct {
		name    string
		content []byte
		mode    fs.FileMode
	}{
		{unfinishedName, nil, publicMode},
		{VersionName, []byte(FormatVersion + "\n"), publicMode},
		{pki.KeyName, material.Key, privateMode},
		{pki.ChainName, material.Chain, publicMode},
		{pki.RootsName, material.Roots, publicMode},
	} {
		if err := f.write(file.name, file.content, file.mode); err != nil {
			return err
		}
	}
	if err := os.Remove(f.path(unfinishedName)); err != nil {
		return err
	}
	return dir.Sync()
}

// write makes a file appear whole or not at all.
func (f *Folder) write(name string, content []byte, mode fs.FileMode) error {
	temporary, err := os.CreateTemp(f.dir, "."+name+".*")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = temporary.Write(content)
	if err := errors.Join(err, temporary.Chmod(mode), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), f.path(name))
}

func (f *Folder) path(name string) string { return filepath.Join(f.dir, name) }

// has counts a file that cannot be examined, or a broken link, as present, so that it is never replaced.
func (f *Folder) has(name string) bool {
	_, err := os.Lstat(f.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (f *Folder) missing(names ...string) []string {
	return slices.DeleteFunc(names, f.has)
}
