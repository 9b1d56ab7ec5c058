package edit

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
)

const (
	mergeTag  = "!!merge"
	nullTag   = "!!null"
	stringTag = "!!str"
)

// tree is a value with no aliases or merge keys left in it.
type tree struct {
	kind yaml.Kind
	// origin is the node, perhaps an alias, that stands for this value in the text. It is nil for a new value.
	origin *yaml.Node
	scalar yaml.Node
	// keys names the children of a mapping.
	keys     []string
	children []*tree
}

func expand(node *yaml.Node) *tree {
	if node.Kind == yaml.AliasNode {
		t := expand(node.Alias)
		t.origin = node
		return t
	}
	t := &tree{kind: node.Kind, origin: node}
	switch node.Kind {
	case yaml.MappingNode:
		for key, value := range pairs(node) {
			if key.Tag == mergeTag {
				t.inherit(expand(value))
			}
		}
		for key, value := range pairs(node) {
			if key.Tag != mergeTag {
				t.set(keyName(key), expand(value))
			}
		}
	case yaml.SequenceNode:
		for _, item := range node.Content {
			t.children = append(t.children, expand(item))
		}
	default:
		t.scalar = yaml.Node{Kind: yaml.ScalarNode, Tag: node.ShortTag(), Style: node.Style, Value: node.Value}
		if strings.Contains(node.Value, "\n") {
			t.scalar.Style = yaml.DoubleQuotedStyle
		}
	}
	return t
}

func pairs(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for pair := range slices.Chunk(mapping.Content, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

func keyName(key *yaml.Node) string {
	if key.Kind == yaml.AliasNode {
		return key.Alias.Value
	}
	return key.Value
}

// inherit takes in the value of a merge key: a mapping, or a list of them of which the earlier ones win.
func (t *tree) inherit(from *tree) {
	for i, child := range from.children {
		if from.kind == yaml.SequenceNode {
			t.inherit(child)
		} else if t.get(from.keys[i]) == nil {
			t.set(from.keys[i], child)
		}
	}
}

func (t *tree) get(key string) *tree {
	if i := slices.Index(t.keys, key); i >= 0 {
		return t.children[i]
	}
	return nil
}

func (t *tree) set(key string, value *tree) {
	if i := slices.Index(t.keys, key); i >= 0 {
		t.children[i] = value
		return
	}
	t.keys, t.children = append(t.keys, key), append(t.children, value)
}

func (t *tree) equal(other *tree) bool {
	if t == nil || other == nil || t.kind != other.kind || len(t.children) != len(other.children) {
		return false
	}
	switch t.kind {
	case yaml.MappingNode:
		for i, key := range t.keys {
			if !t.children[i].equal(other.get(key)) {
				return false
			}
		}
		return true
	case yaml.SequenceNode:
		return slices.EqualFunc(t.children, other.children, (*tree).equal)
	default:
		return t.scalar.Tag == other.scalar.Tag && (t.scalar.Value == other.scalar.Value || t.scalar.Tag == nullTag)
	}
}

// apply carries out one operation. Items can be added to a list, but not removed.
func (t *tree) apply(operation jsonpatch.Operation) error {
	parent, last := t, operation.Path[len(operation.Path)-1]
	for _, step := range operation.Path[:len(operation.Path)-1] {
		if i, err := strconv.Atoi(step); err == nil && parent.kind == yaml.SequenceNode && i < len(parent.children) {
			parent = parent.children[i]
			continue
		}
		parent = parent.get(step)
		if parent == nil {
			return fmt.Errorf("%s is missing", step)
		}
	}
	if operation.Verb == jsonpatch.Remove {
		i := slices.Index(parent.keys, last)
		if i < 0 {
			return fmt.Errorf("%s is missing", last)
		}
		parent.keys, parent.children = slices.Delete(parent.keys, i, i+1), slices.Delete(parent.children, i, i+1)
		return nil
	}

	value, err := fromJSON(operation.Value)
	if err != nil {
		return err
	}
	i, notIndex := strconv.Atoi(last)
	switch {
	case parent.kind == yaml.MappingNode:
		parent.set(last, value)
	case parent.kind == yaml.SequenceNode && last == "-":
		parent.children = append(parent.children, value)
	case parent.kind == yaml.SequenceNode && notIndex == nil && i <= len(parent.children):
		parent.children = slices.Insert(parent.children, i, value)
	default:
		return fmt.Errorf("cannot add %s", operation.Path)
	}
	return nil
}

func fromJSON(text []byte) (*tree, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	t := expand(document.Content[0])
	t.markNew()
	return t, nil
}

func (t *tree) markNew() {
	t.origin = nil
	if t.scalar.Tag == stringTag {
		t.scalar = stringNode(t.scalar.Value)
	}
	for _, child := range t.children {
		child.markNew()
	}
}

// stringNode quotes a string only if it needs it, also for the YAML 1.1 of kubectl, in which "on" is true.
func stringNode(value string) yaml.Node {
	var node yaml.Node
	if strings.Contains(value, "\n") || node.Encode(value) != nil {
		return yaml.Node{Kind: yaml.ScalarNode, Tag: stringTag, Style: yaml.DoubleQuotedStyle, Value: value}
	}
	return node
}
