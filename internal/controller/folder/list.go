package folder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// list returns the manifests in and below dir, by path; nil is one that cannot be examined. It follows links and
// leaves out what is hidden, so a mounted ConfigMap is read once, through the links that its updates swap. Each
// folder is passed to watch before it is read, so that no change falls in between.
func list(dir string, watch func(dir string)) (map[string]fs.FileInfo, error) {
	l := lister{watch: watch, found: map[string]fs.FileInfo{}}
	err := l.visit(dir)
	return l.found, err
}

type lister struct {
	watch   func(dir string)
	visited []fs.FileInfo
	found   map[string]fs.FileInfo
}

func (l *lister) visit(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(l.visited, func(seen fs.FileInfo) bool { return os.SameFile(seen, info) }) {
		return nil
	}
	l.visited = append(l.visited, info)
	l.watch(dir)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || entry.Name() == "lost+found" {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		target, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			// Gone since it was listed, or a link to nothing.
		case err == nil && target.IsDir():
			if err := l.visit(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		case manifest.IsManifest(path) && (err != nil || target.Mode().IsRegular()):
			l.found[path] = target
		}
	}
	return nil
}
