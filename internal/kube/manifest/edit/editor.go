package edit

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

type edit struct {
	from, to int
	text     string
}

// editor collects the edits that turn written nodes into wanted trees. It must meet them in the text's order.
type editor struct {
	text
	layout layout
	edits  []edit
	// anchors holds what each anchor stands for after the edits; nil if the anchor has gone.
	anchors map[*yaml.Node]*tree
}

// place is where a value stands.
type place struct {
	// key is nil in a list.
	key     *yaml.Node
	inFlow  bool
	between separator
}

func (e *editor) edit(from, to int, text string) { e.edits = append(e.edits, edit{from, to, text}) }

// result keeps insertions at one offset in the order they were made, which is from the inside out.
func (e *editor) result() []byte {
	slices.SortStableFunc(e.edits, func(a, b edit) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	var out []byte
	done := 0
	for _, edit := range e.edits {
		out = append(out, string(e.runes[done:min(max(done, edit.from), len(e.runes))])...)
		out = append(out, edit.text...)
		done = min(max(done, edit.to), len(e.runes))
	}
	return append(out, string(e.runes[done:])...)
}

func (e *editor) reconcile(node *yaml.Node, want *tree, at place) {
	switch {
	case node.Kind == yaml.AliasNode:
		if !want.equal(e.edited(node)) {
			e.replace(node, want, at)
		}
	case want.origin != node, len(node.Content) == 0 && len(want.children) > 0:
		e.replace(node, want, at)
	default:
		if node.Anchor != "" {
			e.anchors[node] = want
		}
		switch node.Kind {
		case yaml.MappingNode:
			e.reconcileMapping(node, want)
		case yaml.SequenceNode:
			e.reconcileList(node, want)
		}
	}
}

// edited returns what an alias, or a merge key's list of them, will stand for; nil if an anchor has gone.
func (e *editor) edited(node *yaml.Node) *tree {
	if value, touched := e.anchors[node.Alias]; touched {
		return value
	}
	if node.Kind != yaml.SequenceNode {
		return expand(node)
	}
	list := &tree{kind: yaml.SequenceNode}
	for _, item := range node.Content {
		list.children = append(list.children, e.edited(item))
	}
	if slices.Contains(list.children, nil) {
		return nil
	}
	return list
}

// forget notes that the anchors within a node leave the text with it.
func (e *editor) forget(node *yaml.Node) {
	if node.Anchor != "" {
		e.anchors[node] = nil
	}
	for _, child := range node.Content {
		e.forget(child)
	}
}

func (e *editor) placeIn(collection *yaml.Node) place {
	at := place{inFlow: isFlow(collection), between: separator{text: e.layout.gap}}
	if at.inFlow && len(collection.Content) > 0 {
		if first := e.start(collection.Content[0]); e.startsLine(first) {
			at.between = separator{text: e.layout.newline + e.margin(first), ownLines: true}
		}
	}
	return at
}

func (e *editor) replace(node *yaml.Node, want *tree, at place) {
	e.forget(node)
	from, to, lead := e.start(node), e.end(node), ""
	if at.key != nil {
		to = e.valueEnd(at.key, node)
		if isOmitted(node) || node.Line != at.key.Line {
			from, lead = e.afterColon(at.key), " "
		}
	}
	if quotes := node.Style & (yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle); quotes != 0 && want.scalar.Tag == stringTag && !strings.Contains(want.scalar.Value, "\n") {
		want.scalar.Style = quotes
	}
	switch {
	case at.inFlow:
		e.edit(from, to, lead+e.layout.flow(want, at.between))
	case len(want.children) == 0 || at.key == nil:
		e.edit(from, to, lead+e.layout.block(want, e.column(from)))
	default:
		// The value goes below its key, and a comment on the key's line stays there.
		entry := &tree{kind: yaml.MappingNode, keys: []string{"key"}, children: []*tree{want}}
		e.edit(e.afterColon(at.key), to, "")
		e.edit(e.lineEnd(to), e.lineEnd(to), strings.TrimPrefix(e.layout.block(entry, e.column(e.start(at.key))), "key:"))
	}
}

func (e *editor) reconcileMapping(node *yaml.Node, want *tree) {
	at := e.placeIn(node)
	inherited := &tree{kind: yaml.MappingNode}
	written := map[string]*yaml.Node{}
	for key, value := range pairs(node) {
		written[keyName(key)] = value // of a repeated key, the last counts
	}
	var gone []int
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		switch child := want.get(keyName(key)); {
		case key.Tag == mergeTag && e.mergeInto(inherited, value, want):
		case key.Tag == mergeTag || child == nil:
			e.forget(value)
			gone = append(gone, i)
		case written[keyName(key)] == value:
			at.key = key
			e.reconcile(value, child, at)
		}
	}

	added := &tree{kind: yaml.MappingNode}
	for i, key := range want.keys {
		if written[key] == nil && !want.children[i].equal(inherited.get(key)) {
			added.set(key, want.children[i])
		}
	}
	if len(gone) > 0 && len(added.children) > 0 {
		e.replaceEntry(node.Content[gone[0]], node.Content[gone[0]+1], added, at)
		gone = gone[1:]
	} else if len(added.children) > 0 {
		last := len(node.Content) - 1
		e.insertAfter(node.Content[last], e.valueEnd(node.Content[last-1], node.Content[last]), added, e.column(e.start(node.Content[0])), at)
	}
	for _, i := range gone {
		e.removeEntry(node, i)
	}
}

// mergeInto reports whether a merge key can stay, which it cannot if it would bring in a key that is not wanted.
func (e *editor) mergeInto(inherited *tree, merge *yaml.Node, want *tree) bool {
	source := e.edited(merge)
	if source == nil {
		return false
	}
	brought := &tree{kind: yaml.MappingNode}
	brought.inherit(source)
	if slices.ContainsFunc(brought.keys, func(key string) bool { return want.get(key) == nil }) {
		return false
	}
	inherited.inherit(brought)
	return true
}

func (e *editor) replaceEntry(key, value *yaml.Node, entries *tree, at place) {
	text := e.layout.block(entries, e.column(e.start(key)))
	if at.inFlow {
		text = e.layout.members(entries, at.between)
	}
	e.edit(e.start(key), e.valueEnd(key, value), text)
}

// removeEntry removes the entry whose key is at index i, from a mapping that has others.
func (e *editor) removeEntry(mapping *yaml.Node, i int) {
	nodes := mapping.Content
	from, to := e.start(nodes[i]), e.valueEnd(nodes[i], nodes[i+1])
	switch {
	case isFlow(mapping) && i+2 < len(nodes):
		to = e.start(nodes[i+2])
	case isFlow(mapping) && i > 0:
		from = e.valueEnd(nodes[i-2], nodes[i-1])
	case e.startsLine(from) && e.skipWhile(to, isBlank) == e.lineEnd(to):
		from, to = e.breakBefore(from), e.lineEnd(to)
	}
	e.edit(from, to, "")
}

// reconcileList relies on the written items being all still wanted, in their order.
func (e *editor) reconcileList(node *yaml.Node, want *tree) {
	at, rest := e.placeIn(node), want.children
	takeNew := func() *tree {
		n := slices.IndexFunc(rest, func(t *tree) bool { return t.origin != nil })
		if n < 0 {
			n = len(rest)
		}
		items := &tree{kind: yaml.SequenceNode, children: rest[:n]}
		rest = rest[n:]
		return items
	}
	if items := takeNew(); len(items.children) > 0 {
		e.insertFirst(node, items, at)
	}
	for _, item := range node.Content {
		e.reconcile(item, rest[0], at)
		rest = rest[1:]
		if items := takeNew(); len(items.children) > 0 {
			e.insertAfter(item, e.end(item), items, e.column(e.contentStart(node)), at)
		}
	}
}

func (e *editor) insertFirst(list *yaml.Node, items *tree, at place) {
	if at.inFlow {
		first := e.start(list.Content[0])
		e.edit(first, first, e.layout.members(items, at.between)+","+at.between.text)
		return
	}
	// Comments above the first item are about that item.
	dash := e.contentStart(list)
	offset := e.breakBefore(dash)
	for offset > 0 && e.at(e.skipWhile(e.lineStart(offset), isBlank)) == '#' {
		offset = e.breakBefore(offset)
	}
	e.edit(offset, offset, e.layout.lineAt(e.column(dash))+e.layout.block(items, e.column(dash)))
}

// insertAfter adds members to a collection at column, after the value previous, which ends at end.
func (e *editor) insertAfter(previous *yaml.Node, end int, members *tree, column int, at place) {
	if at.inFlow {
		e.edit(end, end, ","+at.between.text+e.layout.members(members, at.between))
		return
	}
	// Comments that are indented further belong to what came before.
	for end = e.lineEnd(end); ; {
		next := e.skipWhile(e.nextLine(end), isBlank)
		if e.at(next) != '#' || e.column(next) <= column {
			break
		}
		end = e.lineEnd(next)
	}
	if end == len(e.runes) {
		e.keepUnterminated(previous)
	}
	e.edit(end, end, e.layout.lineAt(column)+e.layout.block(members, column))
}

// keepUnterminated stops a block scalar that ends the file, with no line break, from gaining the one that now follows.
func (e *editor) keepUnterminated(node *yaml.Node) {
	for len(node.Content) > 0 {
		node = node.Content[len(node.Content)-1]
	}
	if !isBlockScalar(node) || strings.HasSuffix(node.Value, "\n") {
		return
	}
	from := e.contentStart(node) + 1
	to := e.skipWhile(from, func(r rune) bool { return strings.ContainsRune("+-123456789", r) })
	if strip := (edit{from, to, strings.Trim(string(e.runes[from:to]), "+-") + "-"}); !slices.Contains(e.edits, strip) {
		e.edits = append(e.edits, strip)
	}
}
