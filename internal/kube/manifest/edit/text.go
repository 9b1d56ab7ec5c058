package edit

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// text finds things in a file. Offsets count runes, as the parser's columns do. The parser says only where
// a node starts, so where it ends is worked out here.
type text struct {
	runes      []rune
	lineStarts []int
}

func newText(data []byte) text {
	t := text{runes: bytes.Runes(data), lineStarts: []int{0}}
	breaks := "\n\r\u0085\u2028\u2029"
	if isJSON(data) {
		breaks = "\n"
	}
	for i, r := range t.runes {
		switch {
		case r == '\n' && t.at(i+1) == '\uFEFF': // files were joined with cat
			t.lineStarts = append(t.lineStarts, i+2)
		case strings.ContainsRune(breaks, r) && (r != '\r' || t.at(i+1) != '\n'):
			t.lineStarts = append(t.lineStarts, i+1)
		}
	}
	return t
}

func isJSON(data []byte) bool {
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		if err := decoder.Decode(new(json.RawMessage)); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

// at returns zero outside the text.
func (t text) at(offset int) rune {
	if offset < 0 || offset >= len(t.runes) {
		return 0
	}
	return t.runes[offset]
}

func (t text) skipWhile(offset int, match func(rune) bool) int {
	for offset < len(t.runes) && match(t.runes[offset]) {
		offset++
	}
	return offset
}

func isBlank(r rune) bool { return r == ' ' || r == '\t' }

func (t text) lineStart(offset int) int {
	i, exact := slices.BinarySearch(t.lineStarts, offset)
	if !exact {
		i--
	}
	return t.lineStarts[i]
}

// lineEnd returns the offset of the next line break.
func (t text) lineEnd(offset int) int {
	return t.skipWhile(offset, func(r rune) bool { return r != '\n' && r != '\r' })
}

func (t text) nextLine(offset int) int {
	offset = t.lineEnd(offset)
	if t.at(offset) == '\r' && t.at(offset+1) == '\n' {
		offset++
	}
	return min(offset+1, len(t.runes))
}

// breakBefore returns the offset of the line break that precedes offset's line.
func (t text) breakBefore(offset int) int {
	offset = t.lineStart(offset) - 1
	if t.at(offset) == '\n' && t.at(offset-1) == '\r' {
		offset--
	}
	return max(offset, 0)
}

func (t text) column(offset int) int { return offset - t.lineStart(offset) }

// margin returns the white space that starts offset's line.
func (t text) margin(offset int) string {
	start := t.lineStart(offset)
	return string(t.runes[start:t.skipWhile(start, isBlank)])
}

func (t text) startsLine(offset int) bool { return len(t.margin(offset)) == t.column(offset) }

// nextToken skips white space and comments.
func (t text) nextToken(offset int) int {
	for offset = t.skipWhile(offset, unicode.IsSpace); t.at(offset) == '#'; {
		offset = t.skipWhile(t.lineEnd(offset), unicode.IsSpace)
	}
	return offset
}

// start includes the node's anchor and tag.
func (t text) start(node *yaml.Node) int {
	if node.Line > len(t.lineStarts) {
		return len(t.runes)
	}
	return min(t.lineStarts[node.Line-1]+node.Column-1, len(t.runes))
}

// afterProperties returns the end of the node's anchor and tag, or its start if it has neither.
func (t text) afterProperties(node *yaml.Node) int {
	offset := t.start(node)
	for _, has := range []bool{node.Anchor != "", node.Style&yaml.TaggedStyle != 0} {
		if has {
			offset = t.skipWhile(t.nextToken(offset), func(r rune) bool { return !unicode.IsSpace(r) && !strings.ContainsRune(",]}", r) })
		}
	}
	return offset
}

func (t text) contentStart(node *yaml.Node) int { return t.nextToken(t.afterProperties(node)) }

func (t text) afterColon(key *yaml.Node) int { return t.nextToken(t.end(key)) + 1 }

func isFlow(node *yaml.Node) bool { return node.Style&yaml.FlowStyle != 0 }

func isBlockScalar(node *yaml.Node) bool { return node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 }

// isOmitted recognises the null that is written as nothing at all.
func isOmitted(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Value == "" && node.Style&^yaml.TaggedStyle == 0
}

// end returns the offset after the node's last character.
func (t text) end(node *yaml.Node) int {
	switch node.Kind {
	case yaml.AliasNode:
		return t.start(node) + 1 + len([]rune(node.Value))
	case yaml.ScalarNode:
		return t.scalarEnd(node)
	}
	open := t.contentStart(node)
	end := open + 1
	if n := len(node.Content); n > 0 && node.Kind == yaml.MappingNode {
		end = t.valueEnd(node.Content[n-2], node.Content[n-1])
	} else if n > 0 {
		end = t.end(node.Content[n-1])
	}
	// A single pair in a flow list has no braces.
	if !isFlow(node) || t.at(open) != '{' && t.at(open) != '[' {
		return end
	}
	end = t.nextToken(end)
	if t.at(end) == ',' {
		end = t.nextToken(end + 1)
	}
	return end + 1
}

func (t text) valueEnd(key, value *yaml.Node) int {
	if !isOmitted(value) || value.Anchor != "" || value.Style != 0 {
		return t.end(value)
	}
	if end := t.afterColon(key); t.at(end-1) == ':' {
		return end
	}
	return t.end(key)
}

func (t text) scalarEnd(node *yaml.Node) int {
	offset := t.contentStart(node)
	switch quote := t.at(offset); {
	case isOmitted(node):
		return t.afterProperties(node)
	case isBlockScalar(node):
		return t.blockScalarEnd(node)
	case node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		for offset++; offset < len(t.runes); offset++ {
			switch r := t.at(offset); {
			case quote == '"' && r == '\\', quote == '\'' && r == quote && t.at(offset+1) == quote:
				offset++
			case r == quote:
				return offset + 1
			}
		}
	}
	return t.skipValue(offset, node.Value)
}

// skipValue passes the text of a scalar that has no escapes, and so differs from its value only in white space.
func (t text) skipValue(offset int, value string) int {
	for _, r := range value {
		if !unicode.IsSpace(r) {
			offset = t.skipWhile(offset, unicode.IsSpace) + 1
		}
	}
	return min(offset, len(t.runes))
}

func (t text) blockScalarEnd(node *yaml.Node) int {
	end := t.lineEnd(t.skipValue(t.lineEnd(t.contentStart(node)), node.Value))
	// With "|+" the blank lines that follow belong to the value.
	trailing := node.Value[len(strings.TrimRightFunc(node.Value, unicode.IsSpace)):]
	for range strings.Count(trailing, "\n") - 1 {
		end = t.lineEnd(t.nextLine(end))
	}
	return end
}
