// Package manifest reads Kubernetes objects from YAML and JSON as people keep them: several documents, Lists,
// comments, anchors, CRLF, a byte order mark, UTF-16. Every error names its file and line.
package manifest

import (
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Error is a fault at one place in a file.
type Error struct {
	File string
	Line int
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Object is one Kubernetes object, not yet decoded.
type Object struct {
	File             string
	APIVersion, Kind string
	// Node is the object's mapping, as it was written.
	Node *yaml.Node
	// strict is set during DecodeStrictly.
	strict bool
}

// IsManifest reports whether a file's name says that it holds manifests. Hidden files do not, nor do the
// backups and swap files that editors leave.
func IsManifest(path string) bool {
	name := filepath.Base(path)
	if strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") {
		return false
	}
	switch strings.ToLower(filepath.Ext(name)) {
	case ".yaml", ".yml", ".json":
		return true
	}
	return false
}

// Parse returns the objects in data, with Lists flattened and empty documents left out. File is only for
// messages. The error, if any, is an *Error.
func Parse(file string, data []byte) ([]Object, error) {
	documents, err := parseDocuments(file, data)
	if err != nil {
		return nil, err
	}
	var objects []Object
	for _, document := range documents {
		if err := checkExpansion(document); err != nil {
			return nil, &Error{file, document.Line, err}
		}
		if objects, err = flatten(objects, Object{File: file, Node: document}); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// flatten appends o, or its items. A typed List, such as a PodList, supplies o's kind and version.
func flatten(objects []Object, o Object) ([]Object, error) {
	o.Node = resolve(o.Node)
	if isNull(o.Node) {
		return objects, nil
	}
	items, item := o.Node, Object{File: o.File}
	if o.Node.Kind != yaml.SequenceNode {
		if err := o.readType(); err != nil {
			return nil, err
		}
		items = child(o.Node, "items")
		itemKind, isList := strings.CutSuffix(o.Kind, "List")
		if !isList || items == nil {
			return append(objects, o), nil
		}
		if !isNull(items) && items.Kind != yaml.SequenceNode {
			return nil, o.Errorf([]string{"items"}, "items must be a list")
		}
		if itemKind != "" {
			item.Kind, item.APIVersion = itemKind, o.APIVersion
		}
	}
	for _, item.Node = range items.Content {
		var err error
		if objects, err = flatten(objects, item); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func (o *Object) readType() error {
	if o.Node.Kind != yaml.MappingNode {
		return o.Errorf(nil, "want a Kubernetes object, found %s", describe(o.Node))
	}
	// kubectl takes the last of a repeated key, and so do we, unless that would lose a whole object without a word.
	repeats := o.Repeats()
	isRepeated := func(name string) bool {
		return slices.ContainsFunc(repeats, func(key *yaml.Node) bool { return key.Value == name })
	}
	if isRepeated("kind") && isRepeated("metadata") {
		return &Error{o.File, repeats[0].Line, fmt.Errorf("%q appears twice; is a --- missing between two objects?", repeats[0].Value)}
	}
	if kind := o.Text("kind"); kind != "" {
		o.Kind = kind
	}
	if version := o.Text("apiVersion"); version != "" {
		o.APIVersion = version
	}
	if o.Kind == "" {
		return &Error{o.File, o.Node.Line, errors.New("the object has no kind")}
	}
	return nil
}

// Repeats returns each top-level key that has the name of an earlier one. Of those with one name, the last counts.
func (o Object) Repeats() []*yaml.Node { return repeatedKeys(o.Node) }

func repeatedKeys(mapping *yaml.Node) (keys []*yaml.Node) {
	seen := map[string]bool{}
	for i := 0; i < len(mapping.Content); i += 2 {
		key := mapping.Content[i]
		if seen[key.Value] && key.Tag != mergeTag {
			keys = append(keys, key)
		}
		seen[key.Value] = true
	}
	return keys
}

// Is reports whether the object has this API group ("" for core) and kind. One with no apiVersion is in any group.
func (o Object) Is(group, kind string) bool {
	own, _, grouped := strings.Cut(o.APIVersion, "/")
	if !grouped {
		own = ""
	}
	return o.Kind == kind && (own == group || o.APIVersion == "")
}

// IsBuiltIn tells Kubernetes' own API groups from those of other people's resources, which may reuse a kind's name.
func IsBuiltIn(apiVersion string) bool {
	group, _, _ := strings.Cut(apiVersion, "/")
	return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// Entries yields the keys and values of the mapping at a path, if there is one.
func (o Object) Entries(path ...string) iter.Seq2[*yaml.Node, *yaml.Node] {
	node, _, found := o.find(path)
	if !found {
		node = &yaml.Node{}
	}
	return entries(node)
}

// Text returns the scalar at a path of keys and list indices, or "".
func (o Object) Text(path ...string) string {
	node, _, found := o.find(path)
	if !found || isNull(node) {
		return ""
	}
	return node.Value
}

// Line returns the line of the key or item at path, or that of its nearest ancestor that exists.
// A number after the key of a literal block (|) stands for that line of the block.
func (o Object) Line(path ...string) int {
	_, line, _ := o.find(path)
	return line
}

// Errorf returns an *Error at path.
func (o Object) Errorf(path []string, format string, args ...any) error {
	return &Error{o.File, o.Line(path...), fmt.Errorf(format, args...)}
}

func (o Object) find(path []string) (node *yaml.Node, line int, found bool) {
	node, line = o.Node, o.Node.Line
	for _, step := range path {
		var key, value *yaml.Node
		if number, err := strconv.Atoi(step); err == nil && node.Style&yaml.LiteralStyle != 0 {
			return nil, node.Line + number, false
		}
		if node.Kind == yaml.SequenceNode {
			if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(node.Content) {
				key, value = node.Content[i], resolve(node.Content[i])
			}
		} else {
			key, value = entry(node, step)
		}
		if value == nil {
			return nil, line, false
		}
		node, line = value, key.Line
	}
	return node, line, true
}
