package policy

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Limits on one value of allow or rate-limit.
const (
	maxRuleBytes  = 128 << 10
	maxRateLimits = 64
)

// lineError is a mistake on one line of a value.
type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }

func errorAt(node *yaml.Node, format string, args ...any) error {
	return &lineError{node.Line, fmt.Errorf(format, args...)}
}

// fieldParsers holds, by a field's name, what reads one item of it.
type fieldParsers map[string]func(text string) error

func (m *Match) fieldParsers() fieldParsers {
	return fieldParsers{"pods": m.addPods, "from": m.addCallers, "ports": m.addPorts, "methods": m.addMethods, "paths": m.addPaths}
}

func parseRules(text string) (*Rules, error) {
	nodes, err := ruleNodes(text, "- from: [shop/web]", fold(text) == "none")
	if err != nil {
		return nil, err
	}
	rules := make(Rules, len(nodes))
	for i, node := range nodes {
		rule := &rules[i]
		if err := parseFields(node, rule.fieldParsers()); err != nil {
			return nil, err
		}
		// A stray dash before "paths" would otherwise make one rule for every path, and one for every caller.
		if rule.Accounts == nil && rule.Ranges == nil {
			return nil, errorAt(node, `the rule has no "from": name its callers, or remove the dash if it belongs to the rule above`)
		}
	}
	return &rules, nil
}

func parseRateLimits(text string) ([]RateLimit, error) {
	nodes, err := ruleNodes(text, "- rate: 20/s", isOff(text))
	if err != nil || len(nodes) == 0 {
		return nil, err
	}
	if len(nodes) > maxRateLimits {
		return nil, errorAt(nodes[maxRateLimits], "there may be at most %d limits", maxRateLimits)
	}
	limits := make([]RateLimit, len(nodes))
	for i, node := range nodes {
		limit := &limits[i]
		parsers := limit.fieldParsers()
		parsers["rate"], parsers["burst"], parsers["per"] = once(limit.setRate), once(limit.setBurst), once(limit.setPer)
		if err := parseFields(node, parsers); err != nil {
			return nil, err
		}
		if limit.Interval == 0 {
			return nil, errorAt(node, `the limit has no "rate", such as "rate: 20/s"`)
		}
		if limit.Burst == 0 {
			limit.Burst = limit.defaultBurst()
		}
	}
	return limits, nil
}

var (
	yamlErrorSyntax = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	bareStar        = regexp.MustCompile(`(?m)(?:[\[,]|[:-]\s)\s*\*`)
)

// ruleNodes returns the mapping of each rule. A single rule needs no dash.
func ruleNodes(text, example string, none bool) ([]*yaml.Node, error) {
	if none {
		return nil, nil
	}
	if len(text) > maxRuleBytes {
		return nil, &lineError{1, fmt.Errorf("the rules are longer than %d KiB", maxRuleBytes>>10)}
	}
	wantRules := fmt.Errorf(`want a YAML list of rules, such as %q, or "none"`, example)
	var document, second yaml.Node
	// Text that was copied from a web page often has no-break spaces for its indentation.
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\u00a0", " ")
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&document); err == io.EOF {
		return nil, &lineError{1, wantRules}
	} else if err != nil {
		return nil, syntaxError(text, err)
	}
	var lines [][]rune
	for _, line := range lineBreak.Split(text, -1) {
		lines = append(lines, []rune(line))
	}
	if tag := findTag(&document, lines); tag != nil {
		return nil, errorAt(tag, `YAML drops a "!", and rules have no way to exclude anything: list what is allowed`)
	}
	if err := decoder.Decode(&second); err != io.EOF {
		return nil, &lineError{max(second.Line, 1), errors.New("something follows the list of rules")}
	}
	switch list := document.Content[0]; list.Kind {
	case yaml.MappingNode:
		return []*yaml.Node{list}, nil
	case yaml.SequenceNode:
		return list.Content, nil
	default:
		return nil, &lineError{list.Line, wantRules}
	}
}

// lineBreak matches all that YAML counts as one.
var lineBreak = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")

// findTag returns a node that has a tag. The parser keeps no trace of a bare "!", so that is looked for in the text.
func findTag(node *yaml.Node, lines [][]rune) *yaml.Node {
	if row, column := node.Line-1, node.Column-1; node.Style&yaml.TaggedStyle != 0 ||
		row >= 0 && row < len(lines) && column >= 0 && column < len(lines[row]) && lines[row][column] == '!' {
		return node
	}
	for _, child := range node.Content {
		if tagged := findTag(child, lines); tagged != nil {
			return tagged
		}
	}
	return nil
}

func syntaxError(text string, err error) error {
	if star := bareStar.FindStringIndex(text); star != nil {
		return &lineError{1 + strings.Count(text[:star[1]], "\n"), errors.New(`YAML needs quotes around a star, as in ["*"]`)}
	}
	line, message := 1, err.Error()
	if found := yamlErrorSyntax.FindStringSubmatch(message); found != nil {
		number, _ := strconv.Atoi(found[1]) // zero if the message has none
		line, message = max(number, 1), message[len(found[0]):]
	}
	return &lineError{line, errors.New("this is not YAML: " + message)}
}

// parseFields gives each item of each field to its parser. Whatever it passed over would widen the
// rule, so an unknown, repeated or empty field is an error.
func parseFields(rule *yaml.Node, parsers fieldParsers) error {
	if rule.Kind != yaml.MappingNode {
		return errorAt(rule, `a rule is a set of fields, such as "from: [shop/web]"`)
	}
	var seen []string
	for pair := range slices.Chunk(rule.Content, 2) {
		key, value := pair[0], pair[1]
		name := fold(key.Value)
		parse, known := parsers[name]
		switch {
		case !known || key.Kind != yaml.ScalarNode:
			return errorAt(key, "unknown field %.40q: %w", key.Value, notOneOf(name, slices.Sorted(maps.Keys(parsers))))
		case slices.Contains(seen, name):
			return errorAt(key, "%q is given twice: is a dash missing before a new rule?", name)
		}
		seen = append(seen, name)
		texts, err := fieldItems(name, value)
		if err != nil {
			return err
		}
		for _, item := range texts {
			if err := parse(item.Value); err != nil {
				return errorAt(item, "%s: %w", name, err)
			}
		}
	}
	return nil
}

// fieldItems returns the scalars of a list, or the one that stands in its place.
func fieldItems(name string, value *yaml.Node) ([]*yaml.Node, error) {
	list := []*yaml.Node{value}
	switch {
	case value.Kind == yaml.SequenceNode:
		list = value.Content
	case value.Kind == yaml.MappingNode && name == "pods": // as in a Service's selector
		list = nil
		for pair := range slices.Chunk(value.Content, 2) {
			if pair[0].Kind != yaml.ScalarNode || pair[1].Kind != yaml.ScalarNode {
				return nil, errorAt(pair[0], "pods: %w", errWantLabels)
			}
			list = append(list, &yaml.Node{Kind: yaml.ScalarNode, Line: pair[0].Line, Value: pair[0].Value + "=" + pair[1].Value})
		}
	}
	if len(list) == 0 {
		return nil, errorAt(value, "%q is empty: fill it in, or leave it out", name)
	}
	for _, item := range list {
		switch {
		case item.Kind != yaml.ScalarNode:
			return nil, errorAt(item, "%s: want plain values, with no nesting or alias", name)
		case trim(item.Value) == "" || item.Tag == "!!null":
			return nil, errorAt(item, "%q is empty: fill it in, or leave it out", name)
		}
	}
	return list, nil
}

func once(parse func(string) error) func(string) error {
	done := false
	return func(text string) error {
		if done {
			return errors.New("want one value")
		}
		done = true
		return parse(text)
	}
}

var (
	labelSyntax   = regexp.MustCompile(`^\s*([A-Za-z0-9][-\w./]*)\s*==?\s*([-\w.]*)\s*$`)
	errWantLabels = errors.New(`want labels that a pod must all have, as in "app=web" or "app=web,tier=db"`)
)

func (m *Match) addPods(text string) error {
	if m.Pods == nil {
		m.Pods = map[string]string{}
	}
	for label := range strings.SplitSeq(trim(text), ",") {
		parts := labelSyntax.FindStringSubmatch(label)
		if parts == nil {
			return errWantLabels
		}
		if _, twice := m.Pods[parts[1]]; twice {
			return fmt.Errorf("no pod has two values of the label %q: write a rule for each", parts[1])
		}
		m.Pods[parts[1]] = parts[2]
	}
	return nil
}

// looksLikeAddress tells an address range from a namespace/account, whose namespace has no dot or colon.
var looksLikeAddress = regexp.MustCompile(`^(\d+\.|[0-9A-Fa-f]*:[0-9A-Fa-f]*:)`)

func (m *Match) addCallers(text string) error {
	for _, entry := range allowEntries(text) {
		if !looksLikeAddress.MatchString(entry) {
			accounts, err := parseAllowEntry(entry, errOnlyCallers)
			if err != nil {
				return err
			}
			m.Accounts = append(m.Accounts, accounts...)
			continue
		}
		for _, word := range strings.Fields(entry) {
			ranges, err := ParseCIDRs(word)
			if err != nil || len(ranges) == 0 {
				return fmt.Errorf(`%.40q is not an address, or a range such as "10.1.0.0/16"`, word)
			}
			if typed, err := netip.ParsePrefix(word); err == nil && typed != ranges[0] {
				return fmt.Errorf("%q would admit all of %s: write that, or %s for the one address", word, ranges[0], typed.Addr())
			}
			m.Ranges = append(m.Ranges, ranges...)
		}
	}
	return nil
}

var errOnlyCallers = errors.New("it takes only accounts and address ranges; methods, paths and ports have fields of their own")

func (m *Match) addPorts(text string) error {
	ports, err := ParsePorts(text)
	if err == nil && len(ports) == 0 {
		return errors.New("name some ports, or leave the field out")
	}
	m.Ports = append(m.Ports, ports...)
	return err
}

var (
	commonMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}
	// otherMethods are those of WebDAV and of caches. A method in neither list is more likely a mistake.
	otherMethods = []string{
		"ACL", "BAN", "BIND", "CHECKIN", "CHECKOUT", "COPY", "LABEL", "LINK", "LIST", "LOCK", "MERGE", "MKACTIVITY", "MKCALENDAR", "MKCOL", "MOVE",
		"PROPFIND", "PROPPATCH", "PURGE", "QUERY", "REBIND", "REPORT", "SEARCH", "UNBIND", "UNLINK", "UNLOCK", "UPDATE",
	}
)

// IsKnownMethod reports whether a rule can name the method.
func IsKnownMethod(method string) bool {
	return slices.Contains(commonMethods, method) || slices.Contains(otherMethods, method)
}

func (m *Match) addMethods(text string) error {
	for _, word := range items(text) {
		switch method := strings.ToUpper(word); {
		case IsKnownMethod(method):
			m.Methods = append(m.Methods, method)
		case method == "*" || method == "ANY" || method == "ALL":
			return errors.New("leave the field out for every method")
		case strings.Contains(word, "/"):
			return fmt.Errorf(`%.40q is no HTTP method: a gRPC method is a path, as in "paths: [/shop.Cart/Add]"`, word)
		default:
			return fmt.Errorf("%.40q is no HTTP method: %w", word, notOneOf(method, commonMethods))
		}
	}
	return nil
}

var pathSeparator = regexp.MustCompile(`,?\s+|,$`)

func (m *Match) addPaths(text string) error {
	for _, word := range pathSeparator.Split(trim(text), -1) {
		path, err := ParsePath(word)
		if err != nil {
			return err
		}
		m.Paths = append(m.Paths, path)
	}
	return nil
}

var rateUnits = map[string]time.Duration{
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
}

func (l *RateLimit) setRate(text string) error {
	number, unit, _ := strings.Cut(fold(text), "/")
	count, ok := parseDecimal(strings.TrimSpace(number))
	l.Count, l.Interval = count, rateUnits[strings.TrimSpace(unit)]
	if !ok || count > maxCount || l.Interval == 0 {
		return fmt.Errorf(`%.40q is not a number for each second, minute or hour, such as "20/s", "100/m" or "5/h"`, text)
	}
	return nil
}

func (l *RateLimit) setBurst(text string) (err error) {
	l.Burst, err = count(1, maxCount)(text)
	return err
}

func (l *RateLimit) setPer(text string) (err error) {
	l.PerCaller, err = oneOf([]choice[bool]{{"pod", false}, {"caller", true}})(text)
	return err
}

// defaultBurst is one second's worth.
func (l *RateLimit) defaultBurst() int { return int(math.Ceil(l.PerSecond())) }
