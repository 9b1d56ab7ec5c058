package manifest

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	mergeTag  = "!!merge"
	nullTag   = "!!null"
	stringTag = "!!str"

	// maxAliasedNodes bounds what a document's aliases may expand to, and maxDepth its nesting.
	maxAliasedNodes = 1 << 22
	maxDepth        = 200
)

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == nullTag }

// entries yields a mapping's keys and values, merged ones first, so that the last of a name wins.
func entries(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) { yieldEntries(mapping, yield) }
}

func yieldEntries(mapping *yaml.Node, yield func(key, value *yaml.Node) bool) bool {
	if mapping.Kind != yaml.MappingNode {
		return true
	}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Tag != mergeTag {
			continue
		}
		merged := []*yaml.Node{resolve(mapping.Content[i+1])}
		if merged[0].Kind == yaml.SequenceNode {
			merged = merged[0].Content
		}
		for _, source := range slices.Backward(merged) {
			if !yieldEntries(resolve(source), yield) {
				return false
			}
		}
	}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if key := mapping.Content[i]; key.Tag != mergeTag && !yield(resolve(key), resolve(mapping.Content[i+1])) {
			return false
		}
	}
	return true
}

func entry(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	for k, v := range entries(mapping) {
		if k.Value == name {
			key, value = k, v
		}
	}
	return key, value
}

func child(mapping *yaml.Node, name string) *yaml.Node {
	_, value := entry(mapping, name)
	return value
}

// checkExpansion refuses aliases that refer to themselves or multiply, so that all later walks end.
func checkExpansion(document *yaml.Node) error {
	aliased := 0
	var walk func(node *yaml.Node, depth int, inAlias bool) bool
	walk = func(node *yaml.Node, depth int, inAlias bool) bool {
		inAlias = inAlias || node.Kind == yaml.AliasNode
		if inAlias {
			aliased++
		}
		if depth > maxDepth || aliased > maxAliasedNodes {
			return false
		}
		for _, next := range resolve(node).Content {
			if !walk(next, depth+1, inAlias) {
				return false
			}
		}
		return true
	}
	if !walk(document, 0, false) {
		return errors.New("the document is nested too deeply, or its aliases expand too far")
	}
	return nil
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	default:
		return fmt.Sprintf("%.40q", node.Value)
	}
}
