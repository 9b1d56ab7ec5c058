package check

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/ctl/input"
	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// fileObject is an object together with the place in a file that it was read from.
type fileObject struct {
	inject.Object
	source manifest.Object
}

func (w fileObject) locate(path jsonpatch.Path) string {
	return fmt.Sprintf("%s:%d", w.source.File, w.source.Line(path...))
}

// checkFiles goes on past a file that it cannot read, so that one run shows everything.
func checkFiles(r *report, names []string, stdin io.Reader, defaultNamespace string) {
	var objects []fileObject
	for _, name := range names {
		for _, file := range r.manifestsIn(name) {
			objects = append(objects, r.read(file, stdin, defaultNamespace)...)
		}
	}
	namespaces := map[string]*inject.Metadata{}
	for _, o := range objects {
		r.noteService(o.Object, o.source)
		if o.Role == inject.IsNamespace {
			namespaces[o.Metadata.Name] = &o.Metadata
			r.accounts.add(o.Metadata.Name, defaultAccount)
		}
	}
	for _, o := range objects {
		r.object(o.Object, namespaces[cmp.Or(o.Metadata.Namespace, defaultNamespace)], o.locate)
		r.unquoted(o, jsonpatch.Path{"metadata", "annotations"})
		if o.Role == inject.IsWorkload {
			r.unquoted(o, o.PodPath.To("metadata", "annotations"))
		}
	}
}

// manifestsIn returns name itself, or the manifests at any depth of a folder.
func (r *report) manifestsIn(name string) []string {
	if info, err := os.Stat(name); name == input.Stdin || err != nil || !info.IsDir() {
		return []string{name}
	}
	var files []string
	// Through os.DirFS, name itself may be a symbolic link.
	err := fs.WalkDir(os.DirFS(name), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			r.fail(name, err.Error())
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !entry.IsDir() && manifest.IsManifest(path) && !isForAnotherTool(entry.Name()):
			files = append(files, filepath.Join(name, path))
		}
		return nil
	})
	if err != nil || len(files) == 0 {
		r.fail(name, "the folder holds no .yaml, .yml or .json file")
	}
	return files
}

// isForAnotherTool recognises the files that lie among manifests and need have no kind.
func isForAnotherTool(name string) bool {
	stem := strings.TrimSuffix(name, filepath.Ext(name))
	return stem == "kustomization" || stem == "Chart" || stem == "values"
}

func (r *report) read(file string, stdin io.Reader, defaultNamespace string) []fileObject {
	_, sources, err := input.Read(file, stdin)
	r.unreadable(err)
	if err == nil && len(sources) == 0 && file == input.Stdin {
		r.fail("", "standard input holds no object")
	}
	var objects []fileObject
	for _, source := range sources {
		switch object, err := input.Decode(source); {
		case err != nil:
			r.unreadable(err)
		case object.Role == inject.Unrelated:
			if source.Is("", "ServiceAccount") {
				r.accounts.add(cmp.Or(source.Text("metadata", "namespace"), defaultNamespace), source.Text("metadata", "name"))
			}
			r.unrelated(fileObject{object, source})
		default:
			objects = append(objects, fileObject{object, source})
		}
	}
	return objects
}

// unrelated only warns of our annotations on another kind, whose operator may copy them to pods or Services.
func (r *report) unrelated(o fileObject) {
	for _, d := range policy.Definitions() {
		if path := (jsonpatch.Path{"metadata", "annotations", d.Key()}); o.source.Text(path...) != "" {
			r.warn(o.locate(path), fmt.Sprintf("%s %s: %s counts only on a Service, a namespace or a pod", o.Kind, o.source.Text("metadata", "name"), d.Key()))
		}
	}
}

func (r *report) unreadable(err error) {
	if located, ok := errors.AsType[*manifest.Error](err); ok {
		r.fail(fmt.Sprintf("%s:%d", located.File, located.Line), located.Err.Error())
	} else if err != nil {
		r.fail("", err.Error())
	}
}

// unquoted finds values of ours that kubectl would read as a number or a Boolean, and so refuse.
func (r *report) unquoted(o fileObject, annotations jsonpatch.Path) {
	node := o.source.Node
	for _, step := range annotations {
		var fields map[string]yaml.Node
		if node.Decode(&fields) != nil || fields[step].Kind == 0 {
			return
		}
		node = new(fields[step])
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i].Value, node.Content[i+1]
		// Asked for a bool, the decoder also takes the on, off, yes and no of kubectl's YAML 1.1.
		isBool := value.Style == 0 && value.ShortTag() != "!!null" && value.Decode(new(bool)) == nil
		if _, ours := policy.Lookup(key); ours && (isBool || value.ShortTag() == "!!int" || value.ShortTag() == "!!float") {
			r.warn(o.locate(annotations.To(key)), fmt.Sprintf("%s: %s: Kubernetes takes only a string here, so write %q in quotes", o.Object, key, value.Value))
		}
	}
}
