// Package jsonpatch builds JSON patches (RFC 6902). Injection writes them; the API server or the manifest editor
// applies them.
package jsonpatch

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

// The verbs. Add also replaces the value of a key that exists.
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

// Add sets the value at path. It panics if the value cannot be marshalled.
func (p *Patch) Add(path Path, value any) {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // only strings, numbers and API types are passed in
	}
	*p = append(*p, Operation{Verb: Add, Path: path, Value: text})
}

// Remove removes the value at path.
func (p *Patch) Remove(path Path) { *p = append(*p, Operation{Verb: Remove, Path: path}) }

// AddEntries adds to the map at path, which has existing entries and may be missing if it has none.
func (p *Patch) AddEntries(path Path, existing int, entries map[string]string) {
	if existing == 0 && len(entries) > 0 {
		p.Add(path, entries)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		p.Add(path.To(key), entries[key])
	}
}

// AppendItems adds to the list at path, which has existing items and may be missing if it has none.
func AppendItems[T any](p *Patch, path Path, existing int, items ...T) {
	if existing == 0 && len(items) > 0 {
		p.Add(path, items)
		return
	}
	for _, item := range items {
		p.Add(path.To("-"), item)
	}
}
