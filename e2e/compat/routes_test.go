//go:build compat

package compat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/types"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
	"github.com/outrigger-mesh/outrigger/internal/lab"
)

const healthURL, controllerURL = "http://127.0.0.1:15021", "http://127.0.0.1:15014"

// A scene is one version's controller and two of its pods, after one has called the other.
type scene struct {
	lab             *harness.Lab
	caller, backend *harness.Pod
	service         *harness.Service
}

func newScene(t *testing.T, v *version) scene {
	l := newLab(t, v)
	pods := l.PodsOf(v.pod("caller"), v.pod("web"))
	s := scene{l, pods[0], pods[1], inTurn(l, "web", harness.Ports("http", httpPort, httpPort), pods[1])}
	s.backend.ServeWeb(httpPort)
	harness.Count(t, 2, s.caller.HTTP1Caller(s.service.URL("/")))
	for _, pod := range pods {
		harness.Eventually(t, func() error {
			if counted := pod.Metrics().Sum("outrigger_requests_total"); counted != 2 {
				return fmt.Errorf("%s has counted %v requests", pod.Name, counted)
			}
			return nil
		})
	}
	return s
}

var pathInPattern = regexp.MustCompile(`^(?:[A-Z]+ )?(/[\w./-]*)`)

// releasedPaths lists all that looks like a path in the release's source. Asking a program tells which are routes.
func releasedPaths(t *testing.T) (paths []string) {
	for _, literal := range texts(released.read(t).packages...) {
		if match := pathInPattern.FindStringSubmatch(literal); match != nil {
			paths = append(paths, match[1])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(paths)))
}

// ask makes one request. The caller closes the reply's body, which may never end.
func ask(t *testing.T, from *lab.Netns, method, url string) *http.Response {
	request, err := http.NewRequestWithContext(harness.Context(t), method, url, nil)
	harness.Must(t, err)
	response, err := (&http.Transport{DialContext: from.DialContext, DisableKeepAlives: true}).RoundTrip(request)
	harness.Must(t, err)
	return response
}

// methods asks which methods a path has. No handler runs, so a route that waits or changes something is safe to ask about.
func methods(t *testing.T, from *lab.Netns, url string) []string {
	response := ask(t, from, http.MethodOptions, url)
	defer response.Body.Close()
	return strings.Fields(strings.ReplaceAll(response.Header.Get("Allow"), ",", " "))
}

// routes lists those of the sidecar's admin and health ports, and of the controller's status port.
func routes(t *testing.T, v *version) (names []string) {
	s, paths := newScene(t, v), releasedPaths(t)
	ports := map[string]*lab.Netns{lab.AdminURL: s.caller.Netns, healthURL: s.caller.Netns, controllerURL: s.lab.Node}
	for base, from := range ports {
		if len(methods(t, from, base+"/no-such-route")) > 0 {
			t.Fatalf("%s answers every path, so its routes cannot be told apart", base)
		}
		for _, path := range paths {
			for _, method := range methods(t, from, base+path) {
				names = append(names, method+" "+base+path)
			}
		}
	}
	return names
}

// jsonReplies lists the outermost fields that each admin route sends. It ties the routes to the types of jsonFields.
func jsonReplies(t *testing.T, v *version) (names []string) {
	s := newScene(t, v)
	for _, path := range releasedPaths(t) {
		url := lab.AdminURL + path
		if strings.HasPrefix(path, "/debug/") || !slices.Contains(methods(t, s.caller.Netns, url), http.MethodGet) {
			continue
		}
		if path == "/explain" {
			url += "?addr=" + s.service.Addr()
		}
		response := ask(t, s.caller.Netns, http.MethodGet, url)
		mediaType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
		names = append(names, fmt.Sprintf("GET %s giving %d %s", path, response.StatusCode, mediaType))
		var fields map[string]json.RawMessage
		if mediaType == "application/json" {
			harness.Must(t, json.NewDecoder(response.Body).Decode(&fields))
		}
		response.Body.Close()
		for field := range fields {
			names = append(names, fmt.Sprintf("the field %s of GET %s", field, path))
		}
	}
	return names
}

// jsonFields lists the path and JSON type of every field that the admin port can send, from the types that it encodes.
func jsonFields(t *testing.T, v *version) (names []string) {
	walk := jsonWalk{nested: map[types.Type]bool{}}
	byType := map[types.Type][]string{}
	for _, object := range exported(v.read(t).named(t, "api").types) {
		if _, isType := object.(*types.TypeName); isType {
			byType[object.Type()] = walk.paths(object.Name(), object.Type(), nil)
		}
	}
	for root, paths := range byType {
		// The Go name of a nested type is never sent, so it may change.
		if v != released || !walk.nested[root] {
			names = append(names, paths...)
		}
	}
	return names
}

type jsonWalk struct{ nested map[types.Type]bool }

// paths describes a value of type of, which lies inside values of the types in outer.
func (w jsonWalk) paths(path string, of types.Type, outer []types.Type) []string {
	if marshaler, _, _ := types.LookupFieldOrMethod(of, true, nil, "MarshalText"); marshaler != nil {
		return []string{path + " (string)"}
	}
	if slices.Contains(outer, of) {
		return nil
	}
	if len(outer) > 0 {
		w.nested[of] = true
	}
	outer = append(slices.Clip(outer), of)
	switch of := of.Underlying().(type) {
	case *types.Pointer:
		return w.paths(path, of.Elem(), outer)
	case *types.Slice:
		return w.paths(path+"[]", of.Elem(), outer)
	case *types.Map:
		return w.paths(path+".*", of.Elem(), outer)
	case *types.Struct:
		var paths []string
		for i := range of.NumFields() {
			field := of.Field(i)
			switch name, _, _ := strings.Cut(reflect.StructTag(of.Tag(i)).Get("json"), ","); {
			case name == "" && field.Embedded():
				paths = append(paths, w.paths(path, field.Type(), outer)...)
			case name != "-" && field.Exported():
				paths = append(paths, w.paths(path+"."+cmp.Or(name, field.Name()), field.Type(), outer)...)
			}
		}
		return paths
	case *types.Basic:
		if of.Info()&types.IsNumeric != 0 {
			return []string{path + " (number)"}
		}
	}
	return []string{fmt.Sprintf("%s (%s)", path, of.Underlying())}
}
