package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	yamlPosition = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	// Files joined with cat have a byte order mark at the start of each.
	innerMark = []byte("\n\uFEFF")
)

func parseDocuments(file string, data []byte) ([]*yaml.Node, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &Error{file, 1, err}
	}
	data = bytes.ReplaceAll(data, innerMark, []byte("\n"))
	if at := firstNonText(data); at >= 0 {
		return nil, &Error{file, 1 + bytes.Count(data[:at], []byte("\n")), fmt.Errorf("byte %#02x is not UTF-8 text", data[at])}
	}
	start := bytes.TrimSpace(data)
	if len(start) == 0 {
		return nil, nil
	}
	if start[0] != '{' && start[0] != '[' {
		return parseYAML(file, data)
	}
	// The YAML parser refuses some JSON: surrogate pairs, and one object after another.
	documents, jsonErr := parseJSON(file, data)
	if jsonErr == nil {
		return documents, nil
	}
	if documents, err = parseYAML(file, data); err != nil && strings.EqualFold(filepath.Ext(file), ".json") {
		return nil, jsonErr
	}
	return documents, err
}

// firstNonText finds what the YAML parser would refuse without saying where.
func firstNonText(data []byte) int {
	for at := 0; at < len(data); {
		r, size := utf8.DecodeRune(data[at:])
		if (r == utf8.RuneError && size == 1) || (r < ' ' && r != '\n' && r != '\r' && r != '\t') {
			return at
		}
		at += size
	}
	return -1
}

func parseYAML(file string, data []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			message, line := err.Error(), 1
			if position := yamlPosition.FindStringSubmatch(message); position != nil {
				message = message[len(position[0]):]
				if n, err := strconv.Atoi(position[1]); err == nil {
					line = n
				}
			}
			return nil, &Error{file, line, errors.New(explain(data, line, message))}
		}
		documents = append(documents, document.Content...)
	}
}

// explain replaces the parser's message where the cause is a character that cannot be seen.
func explain(data []byte, line int, message string) string {
	lines := bytes.SplitN(data, []byte("\n"), line+1)
	switch text := lines[min(line, len(lines))-1]; {
	case bytes.HasPrefix(bytes.TrimLeft(text, " "), []byte("\t")) && strings.HasPrefix(message, "found"):
		return "the line is indented with a tab; YAML needs spaces"
	case bytes.ContainsRune(text, '\u00a0'):
		return message + "; the line has a no-break space"
	}
	return message
}

// jsonReader turns JSON into the nodes that the same text would give as YAML.
type jsonReader struct {
	data    []byte
	decoder *json.Decoder
	// line and column are those of offset.
	offset, line, column int
}

func parseJSON(file string, data []byte) ([]*yaml.Node, error) {
	r := jsonReader{data: data, decoder: json.NewDecoder(bytes.NewReader(data)), line: 1, column: 1}
	r.decoder.UseNumber()
	var documents []*yaml.Node
	for len(bytes.TrimSpace(data[r.decoder.InputOffset():])) > 0 {
		document, err := r.value(0)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the JSON ends too soon")
		}
		if err != nil {
			return nil, &Error{file, r.currentLine(), err}
		}
		documents = append(documents, document)
	}
	return documents, nil
}

func (r *jsonReader) currentLine() int {
	r.advance(int(r.decoder.InputOffset()))
	return r.line
}

// advance counts columns in runes, as the YAML parser does.
func (r *jsonReader) advance(to int) {
	for ; r.offset < to; r.offset++ {
		if b := r.data[r.offset]; b == '\n' {
			r.line, r.column = r.line+1, 1
		} else if utf8.RuneStart(b) {
			r.column++
		}
	}
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, errors.New("the document is nested too deeply")
	}
	start := len(r.data) - len(bytes.TrimLeft(r.data[r.decoder.InputOffset():], " \t\r\n,:"))
	token, err := r.decoder.Token()
	if err != nil {
		return nil, err
	}
	r.advance(start)
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Column: r.column}
	switch token := token.(type) {
	case string:
		node.Tag, node.Style, node.Value = stringTag, yaml.DoubleQuotedStyle, token
	case nil:
		node.Tag, node.Value = nullTag, "null"
	case json.Delim:
		node.Kind, node.Style = yaml.MappingNode, yaml.FlowStyle
		if token == '[' {
			node.Kind = yaml.SequenceNode
		}
		for r.decoder.More() {
			next, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, next)
		}
		_, err = r.decoder.Token()
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, err
}
