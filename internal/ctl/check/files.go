package check

import (
	"cmp"
	"errors"
	"fmt"
	"io"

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
	r.checkAutoscalers()
	r.checkRoutes()
	r.checkFallbacks()
}

func (r *report) read(file string, stdin io.Reader, defaultNamespace string) []fileObject {
	data, sources, err := input.Read(file, stdin)
	r.unreadable(err, data)
	if err == nil && len(sources) == 0 && file == input.Stdin {
		r.fail("", "standard input holds no object")
	}
	var objects []fileObject
	for _, source := range sources {
		for _, key := range source.Repeats() {
			r.warn(fmt.Sprintf("%s:%d", source.File, key.Line), fmt.Sprintf("%q appears twice, and only the last counts", key.Value))
		}
		switch object, err := input.Decode(source); {
		case err != nil:
			r.unreadable(err, data)
		case object.Role == inject.Unrelated:
			if source.Is("", "ServiceAccount") {
				r.accounts.add(cmp.Or(source.Text("metadata", "namespace"), defaultNamespace), source.Text("metadata", "name"))
			}
			if source.Is("autoscaling", autoscalerKind) {
				r.unreadable(r.noteAutoscaler(source, fileObject{object, source}.locate), data)
			}
			r.unreadable(r.readRoute(fileObject{object, source}), data)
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

// unreadable reports err, if there is one, about a file that holds data.
func (r *report) unreadable(err error, data []byte) {
	if located, ok := errors.AsType[*manifest.Error](err); ok {
		message := located.Err.Error()
		if helmAction.Match(data) {
			message += "; if this is a chart's template, " + renderFirst("CHART")
		}
		r.fail(fmt.Sprintf("%s:%d", located.File, located.Line), message)
	} else if err != nil {
		r.fail("", err.Error())
	}
}

// unquoted finds values of ours that kubectl would read as a number or a Boolean, and so refuse.
func (r *report) unquoted(o fileObject, annotations jsonpatch.Path) {
	for name, value := range o.source.Entries(annotations...) {
		key := name.Value
		// Asked for a bool, the decoder also takes the on, off, yes and no of kubectl's YAML 1.1.
		isBool := value.Style == 0 && value.ShortTag() != "!!null" && value.Decode(new(bool)) == nil
		if _, ours := policy.Lookup(key); ours && (isBool || value.ShortTag() == "!!int" || value.ShortTag() == "!!float") {
			r.warn(o.locate(annotations.To(key)), fmt.Sprintf("%s: %s: Kubernetes takes only a string here, so write %q in quotes", o.Object, key, value.Value))
		}
	}
}
