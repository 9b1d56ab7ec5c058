package mesh

import (
	"regexp"
	"slices"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// minIndexed is the number of routes from which an index is quicker than trying them all.
const minIndexed = 8

// routeIndex finds the few routes that a request could match. Each route is filed once, under a key that every request
// which it matches must have. The lists hold positions in VirtualHost.Routes, in rising order.
type routeIndex struct {
	byPrefix map[string][]int
	// prefixLengths holds the length of each key of byPrefix once, in rising order.
	prefixLengths  []int
	headers, query []fieldIndex
	// unfiled holds the routes that have no key.
	unfiled []int
}

// fieldIndex is for one header or query parameter.
type fieldIndex struct {
	name      string
	orDecoded bool
	byValue   map[string][]int
}

// indexKey is a start of the path, or the exact value of a header or a query parameter.
type indexKey struct {
	place       keyPlace
	name, value string
	orDecoded   bool
}

type keyPlace uint8

const (
	inPath keyPlace = iota
	inHeader
	inQuery
)

// IndexRoutes makes Select quick for a host with many routes. Their order and their matches may not change afterwards.
func (h *VirtualHost) IndexRoutes() {
	if len(h.Routes) < minIndexed {
		return
	}
	keys, sharers := make([][]indexKey, len(h.Routes)), map[indexKey]int{}
	for i := range h.Routes {
		keys[i] = h.Routes[i].Match.keys()
		for _, key := range keys[i] {
			sharers[key]++
		}
	}
	x := &routeIndex{byPrefix: map[string][]int{}}
	for i := range h.Routes {
		if len(keys[i]) == 0 {
			x.unfiled = append(x.unfiled, i)
			continue
		}
		// The rarest key tells the route from most others: rules may share a path and differ in a header, or the reverse.
		x.file(slices.MinFunc(keys[i], func(a, b indexKey) int { return sharers[a] - sharers[b] }), i)
	}
	slices.Sort(x.prefixLengths)
	x.prefixLengths = slices.Compact(x.prefixLengths)
	h.index = x
}

func (m *Match) keys() (keys []indexKey) {
	// Without its last slash, "/a/" has the same key as "/a", which halves the lengths to look up.
	if start := strings.TrimSuffix(m.Path.start(), "/"); start != "" {
		keys = append(keys, indexKey{place: inPath, value: start})
	}
	for _, field := range m.Headers {
		if field.wantsOneValue() {
			keys = append(keys, indexKey{place: inHeader, name: field.Name, value: field.Value.Text})
		}
	}
	for _, field := range m.Query {
		if field.wantsOneValue() {
			keys = append(keys, indexKey{place: inQuery, name: field.Name, value: field.Value.Text, orDecoded: field.OrDecoded})
		}
	}
	return keys
}

// start returns what every text that passes the test begins with.
func (t *TextMatch) start() string {
	switch {
	case t.Test == Regex:
		// Go reports a literal prefix for few expressions that are anchored, as Pattern is.
		unanchored, err := regexp.Compile(strings.TrimPrefix(t.Text, "^"))
		if err != nil {
			return ""
		}
		prefix, _ := unanchored.LiteralPrefix()
		return prefix
	case t.IgnoreCase:
		return ""
	case t.Test == Exact || t.Test == Prefix || t.Test == SegmentPrefix:
		return t.Text
	default:
		return ""
	}
}

func (f *FieldMatch) wantsOneValue() bool {
	return f.Value.Test == Exact && !f.Value.IgnoreCase && !f.Invert && !f.MissingIsEmpty
}

func (x *routeIndex) file(key indexKey, route int) {
	switch key.place {
	case inPath:
		x.byPrefix[key.value] = append(x.byPrefix[key.value], route)
		x.prefixLengths = append(x.prefixLengths, len(key.value))
	case inHeader:
		x.headers = fileByField(x.headers, key, route)
	case inQuery:
		x.query = fileByField(x.query, key, route)
	}
}

func fileByField(fields []fieldIndex, key indexKey, route int) []fieldIndex {
	i := slices.IndexFunc(fields, func(f fieldIndex) bool { return f.name == key.name && f.orDecoded == key.orDecoded })
	if i < 0 {
		i = len(fields)
		fields = append(fields, fieldIndex{name: key.name, orDecoded: key.orDecoded, byValue: map[string][]int{}})
	}
	fields[i].byValue[key.value] = append(fields[i].byValue[key.value], route)
	return fields
}

// first returns the first of the routes that matches an HTTP request, or nil.
func (x *routeIndex) first(routes []Route, head *message.Head) *Route {
	s := search{routes: routes, head: head, first: len(routes)}
	origin := originForm(head.Target)
	for _, length := range x.prefixLengths {
		if length > len(origin) {
			break
		}
		s.try(x.byPrefix[origin[:length]])
	}
	for i := range x.headers {
		if value, present := HeaderValue(head, x.headers[i].name); present {
			s.try(x.headers[i].byValue[value])
		}
	}
	_, query, _ := strings.Cut(origin, "?")
	for i := range x.query {
		field := &x.query[i]
		value, present := queryValue(query, field.name, field.orDecoded)
		if !present {
			continue
		}
		s.try(field.byValue[value])
		if plain := decoded(value); plain != value {
			s.try(field.byValue[plain])
		}
	}
	s.try(x.unfiled)
	if s.first == len(routes) {
		return nil
	}
	return &routes[s.first]
}

// search keeps the position of the first route that is known to match a request.
type search struct {
	routes []Route
	head   *message.Head
	first  int
}

func (s *search) try(candidates []int) {
	for _, i := range candidates {
		if i >= s.first {
			return
		}
		if s.routes[i].Match.holds(s.head) {
			s.first = i
		}
	}
}
