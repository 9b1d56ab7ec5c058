package lab

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Binaries holds the paths of the four programs.
type Binaries struct{ Init, Sidecar, Controller, Outrigger string }

// BinariesIn returns the programs' paths in dir.
func BinariesIn(dir string) Binaries {
	return Binaries{
		Init:       filepath.Join(dir, "init"),
		Sidecar:    filepath.Join(dir, "sidecar"),
		Controller: filepath.Join(dir, "controller"),
		Outrigger:  filepath.Join(dir, "outrigger"),
	}
}

// or fills the paths that b lacks from defaults.
func (b Binaries) or(defaults Binaries) Binaries {
	return Binaries{
		Init:       cmp.Or(b.Init, defaults.Init),
		Sidecar:    cmp.Or(b.Sidecar, defaults.Sidecar),
		Controller: cmp.Or(b.Controller, defaults.Controller),
		Outrigger:  cmp.Or(b.Outrigger, defaults.Outrigger),
	}
}

// Stage stages all four programs; see the function of that name.
func (b Binaries) Stage() (staged Binaries, err error) {
	for _, program := range []*string{&b.Init, &b.Sidecar, &b.Controller, &b.Outrigger} {
		if *program, err = Stage(*program); err != nil {
			return Binaries{}, err
		}
	}
	return b, nil
}

// Stage returns a path by which any user can run a program. The sidecar's user
// may have no way into a home folder.
func Stage(program string) (string, error) {
	info, err := os.Stat(program)
	if err != nil {
		return "", err
	}
	dir, err := scratchDir("bin")
	if err != nil {
		return "", err
	}
	staged := filepath.Join(dir, filepath.Base(program))
	const othersMayRun = 0o005
	if info.Mode()&othersMayRun == othersMayRun {
		// A copy in memory is paged in differently, and would seem to need less of it.
		return staged, errors.Join(os.WriteFile(staged, nil, 0o755), unix.Mount(program, staged, "", unix.MS_BIND, ""))
	}
	content, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	return staged, WriteProgram(staged, content)
}

// WriteProgram writes a file that any user can run at once.
func WriteProgram(path string, content []byte) error {
	// A child forked meanwhile would hold it open for writing, which makes it "busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return errors.Join(os.WriteFile(path, content, 0o755), os.Chmod(path, 0o755))
}

func scratchDir(prefix string) (string, error) {
	dir, err := os.MkdirTemp(scratch, prefix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// WriteFile replaces a file atomically, readable by all whatever the umask.
func WriteFile(path string, content []byte) error {
	temporary := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	if err := os.WriteFile(temporary, content, 0o644); err != nil {
		return err
	}
	if err := os.Chmod(temporary, 0o644); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
