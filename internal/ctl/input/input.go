// Package input reads the manifests that a command is pointed at.
package input

import (
	"io"
	"os"

	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// Stdin is the argument that stands for standard input.
const Stdin = "-"

// Read returns a file's bytes and its objects.
func Read(name string, stdin io.Reader) (data []byte, objects []manifest.Object, err error) {
	if name == Stdin {
		name = "<stdin>"
		data, err = io.ReadAll(stdin)
	} else {
		data, err = os.ReadFile(name)
	}
	if err != nil {
		return nil, nil, err
	}
	objects, err = manifest.Parse(name, data)
	return data, objects, err
}

// Decode reads one object. A misspelt kind is an error, where it would otherwise be passed over as unrelated.
func Decode(source manifest.Object) (inject.Object, error) {
	if intended := inject.IntendedKind(source.Kind, source); intended != "" {
		return inject.Object{}, source.Errorf([]string{"kind"}, "unknown kind %q: did you mean %s?", source.Kind, intended)
	}
	return inject.Read(source.Kind, source)
}
