// Package ocimage assembles container images from local files, with no daemon and no base image.
package ocimage

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// File is a regular file, or a symbolic link if LinkTo is set.
type File struct {
	Content []byte
	LinkTo  string
}

// Files is a file system by absolute path. Folders follow from the paths.
type Files map[string]File

// Spec describes an image for this machine's architecture.
type Spec struct {
	Files      Files
	Entrypoint string
	// User is numeric, so that a kubelet can tell whether it is root.
	User string
}

// Build makes the image. It holds no times or owners, so equal files give an equal digest.
func Build(spec Spec) (v1.Image, error) {
	if _, ok := spec.Files[spec.Entrypoint]; !ok {
		return nil, fmt.Errorf("the entrypoint %s is not in the image", spec.Entrypoint)
	}
	archive, err := spec.Files.archive()
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive)), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{spec.Entrypoint},
			User:       spec.User,
			Env:        []string{"PATH=/usr/local/bin:/usr/sbin"},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func (files Files) archive() ([]byte, error) {
	headers := map[string]*tar.Header{}
	for name, file := range files {
		headers[name] = &tar.Header{Typeflag: tar.TypeReg, Size: int64(len(file.Content))}
		if file.LinkTo != "" {
			headers[name] = &tar.Header{Typeflag: tar.TypeSymlink, Linkname: file.LinkTo}
		}
		for folder := path.Dir(name); len(folder) > 1; folder = path.Dir(folder) {
			headers[folder] = &tar.Header{Typeflag: tar.TypeDir}
		}
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.Mode = strings.TrimPrefix(name, "/"), 0o755
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(files[name].Content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}
