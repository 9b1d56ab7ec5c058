package inject

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// Path leads to a value through keys and list indices. A last step of "-" is the end of a list.
type Path []string

// To returns a longer path, and leaves p alone.
func (p Path) To(steps ...string) Path { return slices.Concat(p, steps) }

// String returns the path as kubectl writes one.
func (p Path) String() string { return strings.Join(p, ".") }

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

// MarshalText writes the path as a JSON pointer (RFC 6901).
func (p Path) MarshalText() ([]byte, error) {
	var pointer []byte
	for _, step := range p {
		pointer = append(append(pointer, '/'), pointerEscapes.Replace(step)...)
	}
	return pointer, nil
}

// Verb is what an Operation does.
type Verb string

// Add also replaces the value of a key that exists.
const (
	Add    Verb = "add"
	Remove Verb = "remove"
)

// Operation is one step of a JSON patch (RFC 6902).
type Operation struct {
	Verb  Verb            `json:"op"`
	Path  Path            `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// Patch is a JSON patch. It names only what changes, so fields that our types do not know are left as they are.
type Patch []Operation

func (p *Patch) add(path Path, value any) {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // only strings, numbers and API types are passed in
	}
	*p = append(*p, Operation{Verb: Add, Path: path, Value: text})
}

func (p *Patch) remove(path Path) { *p = append(*p, Operation{Verb: Remove, Path: path}) }

// addEntries adds to the map at path, which may be missing if it has none yet.
func (p *Patch) addEntries(path Path, existing int, entries map[string]string) {
	if existing == 0 && len(entries) > 0 {
		p.add(path, entries)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		p.add(path.To(key), entries[key])
	}
}

// appendItems adds to the list at path, which may be missing if it has none yet.
func appendItems[T any](p *Patch, path Path, existing int, items ...T) {
	if existing == 0 && len(items) > 0 {
		p.add(path, items)
		return
	}
	for _, item := range items {
		p.add(path.To("-"), item)
	}
}
