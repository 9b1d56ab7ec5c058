package ocimage

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// Copy adds the local file at source under the given name, following links.
func (files Files) Copy(name, source string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	files[name] = File{Content: content}
	return nil
}

// CopyLinked adds dynamically linked programs or plugins at their local paths, with the loader and every library they need.
func (files Files) CopyLinked(objects ...string) error {
	ldd := exec.Command("ldd", objects...)
	// The image's loader will search the standard folders alone.
	ldd.Env = []string{"LC_ALL=C"}
	listing, err := ldd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("ldd: %w: %s", err, listing)
	}
	libraries, err := librariesIn(string(listing))
	if err != nil {
		return err
	}
	for _, name := range append(libraries, objects...) {
		if _, done := files[name]; done {
			continue
		}
		if err := files.Copy(name, name); err != nil {
			return err
		}
	}
	return nil
}

func librariesIn(lddListing string) ([]string, error) {
	var libraries []string
	for line := range strings.Lines(lddListing) {
		if missing, _, found := strings.Cut(line, " => not found"); found {
			return nil, fmt.Errorf("the library %s is not installed", strings.TrimSpace(missing))
		}
		for word := range strings.FieldsSeq(line) {
			if strings.HasPrefix(word, "/") && !strings.HasSuffix(word, ":") {
				libraries = append(libraries, word)
			}
		}
	}
	return libraries, nil
}
