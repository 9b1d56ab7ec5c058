package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const wildcard = "*"

type allowList []Account

// Account is a service account in a rule. Its Name may be "*", and so may both.
type Account struct{ Namespace, Name string }

// Covers reports whether the rule's account includes a caller's.
func (a Account) Covers(namespace, name string) bool {
	return (a.Namespace == wildcard || a.Namespace == namespace) && (a.Name == wildcard || a.Name == name)
}

// IsOne reports whether it has no wildcard.
func (a Account) IsOne() bool { return a.Name != wildcard }

// String returns the account as it is written.
func (a Account) String() string {
	if a.Namespace == wildcard {
		return wildcard
	}
	return a.Namespace + "/" + a.Name
}

var errOnlyAccounts = errors.New("allow-from takes only accounts, and each may call the whole pod, on any method, path and port; " +
	"to grant less, use " + Prefix + "allow")

var (
	accountSyntax = regexp.MustCompile(`^([a-z0-9](?:[-a-z0-9]*[a-z0-9])?)/(\*|[a-z0-9](?:[-.a-z0-9]*[a-z0-9])?)$`)
	spacedSlash   = regexp.MustCompile(`[ \t]*/[ \t]*`)
)

// restrictions match text that its writer means to narrow a grant, and that would otherwise pass for one more account.
var restrictions = []struct {
	what   string
	syntax *regexp.Regexp
}{
	{"a method", regexp.MustCompile(`(?:^|\s)((?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|TRACE|CONNECT)/\S*)`)},
	{"a method", regexp.MustCompile(`(?i)(?:^|\s)((?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|TRACE|CONNECT)\s+/\S*)`)},
	{"a path", regexp.MustCompile(`(?:^|\s)(/\S+)`)},
	{"a port", regexp.MustCompile(`(?i)(?:^|\s)([\d-]+/(?:tcp|udp|sctp)|(?:tcp|udp|sctp|ports?|https?)/[\d.-]+)(?:\s|$)`)},
	{"a rate", regexp.MustCompile(`(?i)(?:^|\s)(\d+/\d*(?:s|sec|second|m|min|minute|h|hour))(?:\s|$)`)},
}

// allowEntries splits a list at its commas and line breaks. Spaces may separate accounts too, but they also separate
// the words of a rule such as "shop/prom GET /metrics", so each entry is examined as a whole.
func allowEntries(text string) []string {
	var entries []string
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' || r == '\r' }) {
		if words := strings.Fields(entry); len(words) > 0 {
			entries = append(entries, strings.Join(words, " "))
		}
	}
	return entries
}

// showAllowList puts a list on one line that means the same.
func showAllowList(text string) string {
	if !strings.ContainsAny(trim(text), "\n\r") {
		return oneLine(text)
	}
	return strings.Join(allowEntries(text), ", ")
}

func parseAllowList(text string) (*allowList, error) {
	list := allowList{}
	switch fold(text) {
	case "none":
		return &list, nil
	case "":
		return nil, errors.New(`want a list such as "shop/web, ops/*", or "none" to admit nobody`)
	}
	for _, entry := range allowEntries(text) {
		accounts, err := parseAllowEntry(entry, errOnlyAccounts)
		if err != nil {
			return nil, err
		}
		list = append(list, accounts...)
	}
	return &list, nil
}

// parseAllowEntry ends each error with hint, which says what the field is for.
func parseAllowEntry(entry string, hint error) ([]Account, error) {
	for _, restriction := range restrictions {
		if found := restriction.syntax.FindStringSubmatch(entry); found != nil {
			return nil, fmt.Errorf("%q reads as %s: %w", found[1], restriction.what, hint)
		}
	}
	words := strings.Fields(spacedSlash.ReplaceAllString(entry, "/"))
	if slices.ContainsFunc(words, isEveryone) {
		// In "shop/web *" or "* shop/web" the star seems to be a path or a bullet.
		if len(words) > 1 {
			return nil, fmt.Errorf("the * in %q would admit every meshed caller, so put a comma beside it if you mean that: %w", entry, hint)
		}
		return []Account{{wildcard, wildcard}}, nil
	}
	var accounts []Account
	for _, word := range words {
		parts := accountSyntax.FindStringSubmatch(strings.ToLower(word))
		if parts == nil {
			return nil, fmt.Errorf("%q is neither namespace/account nor namespace/*: %w", word, hint)
		}
		// A list may be typed in any case, but a change of case, as in "shop/web Cart/Get", shows another kind of name.
		if isLower(words[0]) && !isLower(word) {
			return nil, fmt.Errorf("%q reads as a method: %w", word, hint)
		}
		accounts = append(accounts, Account{parts[1], parts[2]})
	}
	return accounts, nil
}

// IsAccount reports whether text names one service account, as "namespace/name".
func IsAccount(text string) bool {
	return accountSyntax.MatchString(text) && !strings.HasSuffix(text, wildcard)
}

func isEveryone(word string) bool { return word == "*" || word == "*/*" }

func isLower(word string) bool { return word == strings.ToLower(word) }
