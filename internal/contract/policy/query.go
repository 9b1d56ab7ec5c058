package policy

import (
	"errors"
	"slices"
	"strings"
	"unicode"
)

// maxQueryNames bounds the work of redacting one record.
const maxQueryNames = 64

// ParseQueryNames reads a list of query parameters' names. Their case matters, as it does to most applications.
func ParseQueryNames(text string) ([]string, error) {
	names := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(names) > maxQueryNames || slices.ContainsFunc(names, func(name string) bool { return strings.ContainsAny(name, `*=&?"`) }) {
		return nil, errors.New("want up to 64 names of query parameters, as in page,sort")
	}
	return names, nil
}
