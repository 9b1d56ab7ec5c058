package telemetry

import (
	"regexp"
	"slices"
	"strings"
)

// urlQuery finds the query or fragment of a URL or path in a header's value or an error's text.
var urlQuery = regexp.MustCompile(`/[^\s?#]*[?#][^\s"<>]+`)

// PathOf returns a request target without its query, and with credentials redacted.
func PathOf(target string) string {
	if end := strings.IndexAny(target, "?#"); end >= 0 {
		target = target[:end]
	}
	return redactText(clip(target))
}

// redactTarget hides the value of each query parameter that is not named in shown. Credentials stay hidden even if they are.
func redactTarget(target string, shown []string) string {
	start := strings.IndexAny(target, "?#")
	if start < 0 {
		return redactText(target)
	}
	var result strings.Builder
	result.WriteString(redactText(target[:start]))
	for rest := target[start:]; rest != ""; {
		end := 1 + strings.IndexAny(rest[1:]+"&", "&#")
		result.WriteString(redactQueryParameter(rest[:end], shown))
		rest = rest[end:]
	}
	return result.String()
}

// redactQueryParameter takes a parameter with the separator before it.
func redactQueryParameter(parameter string, shown []string) string {
	name, value, hasValue := strings.Cut(parameter[1:], "=")
	switch {
	case len(parameter) == 1 || slices.Contains(shown, unescape(name)):
		return redactText(parameter)
	case !hasValue || strings.Trim(value, "=") == "" && len(name) > longestBareName:
		return parameter[:1] + Redacted // It may be a value that has no name, such as base64 with its padding.
	}
	return parameter[:1] + redactText(name) + "=" + Redacted
}

// longestBareName tells an empty parameter, such as "filter=", from base64 that ends in "=".
const longestBareName = 10

// RedactURLs hides the query values, and the credentials, of any URL in a text.
func RedactURLs(text string) string { return redactURLs(text, nil) }

func redactURLs(text string, shown []string) string {
	if strings.ContainsAny(text, "?#") {
		text = urlQuery.ReplaceAllStringFunc(text, func(url string) string { return redactTarget(url, shown) })
	}
	return redactText(text)
}
