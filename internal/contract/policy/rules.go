package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Match is the fields that a rule of allow or rate-limit has. It holds for a request if every field
// does, and a field that was left out holds for all.
type Match struct {
	// Pods holds the labels that the receiving pod must have.
	Pods map[string]string
	// Accounts are for meshed callers, and Ranges for unmeshed ones. Together they are the field "from".
	Accounts []Account
	Ranges   []netip.Prefix
	Ports    Ports
	// Methods are in upper case.
	Methods []string
	Paths   []Path
}

// AppliesTo reports whether the rule is for a pod with the given labels.
func (m *Match) AppliesTo(labels map[string]string) bool {
	for name, want := range m.Pods {
		if value, ok := labels[name]; !ok || value != want {
			return false
		}
	}
	return true
}

// NeedsHTTP reports whether the rule looks at what only an HTTP request has.
func (m *Match) NeedsHTTP() bool { return m.Methods != nil || m.Paths != nil }

// Rules is the value of allow.
type Rules []Match

// RateLimit is one rule of rate-limit.
type RateLimit struct {
	Match
	// Count requests may come in each Interval, and Burst of them at once.
	Count    float64
	Interval time.Duration
	Burst    int
	// PerCaller gives each caller an allowance of its own. Otherwise they share the pod's.
	PerCaller bool
}

// PerSecond returns the rate.
func (l *RateLimit) PerSecond() float64 { return l.Count / l.Interval.Seconds() }

// Rate returns the rate as it is written, such as "20/s".
func (l *RateLimit) Rate() string {
	unit := map[time.Duration]string{time.Second: "s", time.Minute: "m", time.Hour: "h"}[l.Interval]
	return strconv.FormatFloat(l.Count, 'f', -1, 64) + "/" + unit
}

// String returns the limit on one line, as it could be written.
func (l *RateLimit) String() string {
	fields := append(l.Fields(), "rate: "+l.Rate())
	if l.Burst != l.defaultBurst() {
		fields = append(fields, fmt.Sprint("burst: ", l.Burst))
	}
	if l.PerCaller {
		fields = append(fields, "per: caller")
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

// String returns the rule on one line, as it could be written.
func (m *Match) String() string { return "{" + strings.Join(m.Fields(), ", ") + "}" }

// Fields returns each field that is set as YAML, such as "ports: [8080]".
func (m *Match) Fields() (fields []string) {
	add := func(name string, items []string) {
		if len(items) > 0 {
			fields = append(fields, name+": ["+strings.Join(items, ", ")+"]")
		}
	}
	if m.Pods != nil {
		var labels []string
		for _, name := range slices.Sorted(maps.Keys(m.Pods)) {
			labels = append(labels, name+"="+m.Pods[name])
		}
		fields = append(fields, "pods: "+yamlText(strings.Join(labels, ",")))
	}
	add("from", append(yamlTexts(m.Accounts), yamlTexts(m.Ranges)...))
	if m.Ports != nil {
		add("ports", strings.Split(m.Ports.String(), ","))
	}
	add("methods", m.Methods)
	add("paths", yamlTexts(m.Paths))
	return fields
}

func yamlTexts[T fmt.Stringer](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, yamlText(value.String()))
	}
	return texts
}

// yamlText quotes ASCII text that YAML would otherwise not take for one string in a list.
func yamlText(text string) string {
	if strings.HasPrefix(text, "*") || strings.ContainsAny(text, ",:[]{}") {
		return strconv.Quote(text)
	}
	return text
}

// showRules puts a valid value of allow on one line that means the same.
func showRules(text string) string {
	rules, _ := parseRules(text)
	return showList(*rules)
}

func showRateLimits(text string) string {
	limits, _ := parseRateLimits(text)
	return showList(limits)
}

func showList[T any, P interface {
	*T
	fmt.Stringer
}](rules []T) string {
	if len(rules) == 0 {
		return "none"
	}
	shown := make([]string, len(rules))
	for i := range rules {
		shown[i] = P(&rules[i]).String()
	}
	return "[" + strings.Join(shown, ", ") + "]"
}
