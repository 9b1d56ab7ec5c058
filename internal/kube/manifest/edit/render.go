package edit

import (
	"bytes"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

// layout is how one object is written, which new text imitates.
type layout struct {
	newline string
	// step is the indentation of a nested block mapping, and flushLists says that dashes line up with their key.
	step       int
	flushLists bool
	// json says that the object is JSON. Then unit is one level of indentation, and gap what follows a colon.
	json      bool
	unit, gap string
}

func layoutOf(t text, root *yaml.Node) layout {
	l := layout{newline: "\n", step: 2, unit: "  ", gap: " "}
	if end := t.lineEnd(t.start(root)); t.at(end) == '\r' {
		l.newline = string(t.runes[end:t.nextLine(end)])
	}
	if len(root.Content) == 0 {
		return l
	}
	if first := root.Content[0]; isFlow(root) && first.Style == yaml.DoubleQuotedStyle {
		l.json = true
		if t.startsLine(t.start(first)) {
			l.unit = strings.TrimPrefix(t.margin(t.start(first)), t.margin(t.start(root)))
		}
		if !isBlank(t.at(t.afterColon(first))) {
			l.gap = ""
		}
		return l
	}
	if indent, found := firstNested(t, root, yaml.MappingNode); found && indent > 2 && indent < 9 {
		l.step = indent
	}
	indent, found := firstNested(t, root, yaml.SequenceNode)
	l.flushLists = found && indent == 0
	return l
}

// firstNested returns how far the first block collection of a kind is indented from its key.
func firstNested(t text, mapping *yaml.Node, kind yaml.Kind) (indent int, found bool) {
	if mapping.Kind != yaml.MappingNode || isFlow(mapping) {
		return 0, false
	}
	for key, value := range pairs(mapping) {
		if value.Kind == kind && !isFlow(value) {
			return t.column(t.contentStart(value)) - t.column(t.start(key)), true
		}
		indent, found = firstNested(t, value, kind)
		if found {
			return indent, true
		}
	}
	return 0, false
}

func (t *tree) node(style yaml.Style) *yaml.Node {
	if t.kind == yaml.ScalarNode {
		scalar := t.scalar
		if scalar.Tag == nullTag {
			scalar.Value = "null"
		}
		return &scalar
	}
	node := &yaml.Node{Kind: t.kind, Style: style}
	for i, child := range t.children {
		if t.kind == yaml.MappingNode {
			node.Content = append(node.Content, new(stringNode(t.keys[i])))
		}
		node.Content = append(node.Content, child.node(style))
	}
	return node
}

func (l layout) yaml(value *tree, style yaml.Style) string {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(l.step)
	if l.flushLists {
		encoder.SetIndent(2)
		encoder.CompactSeqIndent()
	}
	// Text that is cut short by an error here fails the comparison at the end.
	_ = encoder.Encode(value.node(style))
	_ = encoder.Close()
	return strings.TrimSuffix(out.String(), "\n")
}

// block writes value in block style, for a place at column that has already been reached.
func (l layout) block(value *tree, column int) string {
	return strings.ReplaceAll(l.yaml(value, 0), "\n", l.lineAt(column))
}

func (l layout) lineAt(column int) string { return l.newline + strings.Repeat(" ", column) }

// separator is what stands between the members of a flow collection, after the comma.
type separator struct {
	text string
	// ownLines says that text is a line break and a margin.
	ownLines bool
}

// flow writes value in flow style, as a member of a collection whose members are parted by between.
func (l layout) flow(value *tree, between separator) string {
	if !l.json {
		// Within brackets, the encoder quotes what flow style needs quoted.
		wrapped := l.yaml(&tree{kind: yaml.SequenceNode, children: []*tree{value}}, yaml.FlowStyle)
		return strings.TrimSuffix(strings.TrimPrefix(wrapped, "["), "]")
	}
	if value.kind == yaml.ScalarNode {
		if value.scalar.Tag == stringTag {
			return quote(value.scalar.Value)
		}
		return value.scalar.Value
	}
	opening, closing := "[", "]"
	if value.kind == yaml.MappingNode {
		opening, closing = "{", "}"
	}
	if between.ownLines && len(value.children) > 0 {
		opening, closing = opening+between.text+l.unit, between.text+closing
		between.text += l.unit
	}
	return opening + l.members(value, between) + closing
}

// members writes a collection in flow style without its brackets.
func (l layout) members(collection *tree, between separator) string {
	members := make([]string, len(collection.children))
	for i, child := range collection.children {
		members[i] = l.flow(child, between)
		if collection.kind == yaml.MappingNode {
			key := &tree{kind: yaml.ScalarNode, scalar: stringNode(collection.keys[i])}
			members[i] = l.flow(key, between) + ":" + l.gap + members[i]
		}
	}
	return strings.Join(members, ","+between.text)
}

func quote(value string) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // a string always encodes
	return strings.TrimSuffix(out.String(), "\n")
}
