package statefile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func written(t *testing.T, content string) File {
	t.Helper()
	f := File{Path: filepath.Join(t.TempDir(), "state"), Version: 1, MaxBytes: 64}
	if err := f.Write([]byte(content)); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestContentComesBackAndIsPrivate(t *testing.T) {
	f := written(t, "old")
	if err := os.WriteFile(f.Path+".new", []byte("half a write"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := f.Write([]byte("two\nlines")); err != nil {
		t.Fatal(err)
	}
	if content, err := f.Read(); string(content) != "two\nlines" {
		t.Errorf("got %q, %v", content, err)
	}
	if info, err := os.Stat(f.Path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestEveryCutAndEveryChangedByteIsNoticed(t *testing.T) {
	f := written(t, "content")
	good, err := os.ReadFile(f.Path)
	if err != nil {
		t.Fatal(err)
	}
	damaged := [][]byte{slices.Concat(good, bytes.Repeat([]byte("x"), 1000))}
	for i := range good {
		changed := slices.Clone(good)
		changed[i] ^= 0x10
		damaged = append(damaged, good[:i], changed)
	}
	for _, text := range damaged {
		if err := os.WriteFile(f.Path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		if content, err := f.Read(); err == nil {
			t.Errorf("%q was read as %q", text, content)
		}
	}
}

func TestAnotherVersionIsNamed(t *testing.T) {
	f := written(t, "content")
	f.Version = 2
	if _, err := f.Read(); err == nil || !strings.Contains(err.Error(), `has version "1", and this release reads version 2`) {
		t.Errorf("got %v", err)
	}
}

func TestAFailedWriteLeavesNoOutdatedContent(t *testing.T) {
	f := written(t, "permissive")
	if err := f.Write(make([]byte, f.MaxBytes+1)); err == nil {
		t.Error("content over the limit was written")
	}
	if content, err := f.Read(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %q, %v", content, err)
	}
}
