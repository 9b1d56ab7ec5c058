package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Scope is a kind of object that our labels and annotations stand on.
type Scope string

// The scopes.
const (
	OnPod       Scope = "pod"
	OnService   Scope = "Service"
	OnNamespace Scope = "namespace"
)

// Problem is one mistake in a label or annotation.
type Problem struct {
	// Key and Value are as they were typed.
	Key, Value string
	// Message names the key, says what is wrong and, where it can, what to write.
	Message string
	// Line is the line of the value that the mistake is on, if the value is a list of rules. Otherwise it is zero.
	Line int
}

func (p Problem) String() string { return p.Message }

// Validate returns the mistakes in one object's annotations, ordered by key. Other people's are ignored.
func Validate(scope Scope, annotations Annotations) []Problem {
	problems := problemsOf(annotations, func(key, value string) string { return annotationProblem(scope, key, value, annotations) })
	for i, problem := range problems {
		if d, known := Lookup(problem.Key); known {
			if located, ok := errors.AsType[*lineError](d.set(&values{}, problem.Value)); ok {
				problems[i].Line = located.line
			}
		}
	}
	return problems
}

// ValidateLabels returns the mistakes in one object's labels, ordered by key. Other people's are ignored.
func ValidateLabels(scope Scope, labels map[string]string) []Problem {
	return problemsOf(labels, func(key, value string) string { return labelProblem(scope, key, value) })
}

// Lookalikes returns the keys that are not ours but seem meant to be, such as "outrigger.io/window".
func Lookalikes(all map[string]string) []Problem {
	return problemsOf(all, func(key, _ string) string {
		domain, name, _ := strings.Cut(strings.ToLower(key), "/")
		_, known := Lookup(Prefix + name)
		if _, ours := nameOf(key); ours || !known && Prefix+name != InjectLabel || !isNear(domain+"/", Prefix) && domain != "outrigger" {
			return ""
		}
		return fmt.Sprintf("%s has no effect: did you mean %s?", key, Prefix+name)
	})
}

func problemsOf(all map[string]string, check func(key, value string) string) []Problem {
	var problems []Problem
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if message := check(key, all[key]); message != "" {
			problems = append(problems, Problem{Key: key, Value: all[key], Message: message})
		}
	}
	return problems
}

func annotationProblem(scope Scope, key, value string, all Annotations) string {
	name, ours := nameOf(key)
	d, known := Lookup(key)
	switch {
	case !ours:
		return ""
	case key == InjectLabel:
		return key + " is a label, not an annotation: move it to metadata.labels of the namespace or the pod template"
	case (key == StatusAnnotation || key == BootstrapAnnotation) && scope != OnPod:
		return fmt.Sprintf("%s is written by injection on pods, and has no effect on a %s", key, scope)
	case key == StatusAnnotation && value != StatusInjected:
		return badValue(key, value, errors.New("leave this annotation to injection"))
	case key == StatusAnnotation || key == BootstrapAnnotation:
		return ""
	case !known:
		return unknownKey("annotation", key, name)
	case scope == OnService && d.Group != CallGroup:
		return key + " has no effect on a Service: put it on the pod template or the namespace"
	}
	var parsed values
	if err := d.set(&parsed, value); err != nil {
		return badValue(key, value, err)
	}
	if err := checkRetryOn(&parsed.RetryOn, all); err != nil {
		return badValue(key, value, err)
	}
	return ""
}

func labelProblem(scope Scope, key, value string) string {
	name, ours := nameOf(key)
	_, isAnnotation := Lookup(key)
	switch {
	case !ours:
		return ""
	case isAnnotation:
		return key + " is an annotation, not a label: move it to metadata.annotations"
	case key != InjectLabel:
		return unknownKey("label", key, name)
	case scope == OnService:
		// Tools that put one set of labels on every object put it here too, where it does no harm.
		return ""
	case value == InjectEnabled || value == InjectDisabled:
		return ""
	}
	// The API server matches this label itself, letter for letter, so no other spelling can work.
	switch word := fold(value); {
	case isOn(word):
		return badValue(key, value, fmt.Errorf("did you mean %q?", InjectEnabled))
	case isOff(word):
		return badValue(key, value, fmt.Errorf("did you mean %q?", InjectDisabled))
	default:
		return badValue(key, value, notOneOf(word, []string{InjectEnabled, InjectDisabled}))
	}
}

func unknownKey(what, key, name string) string {
	names := []string{strings.TrimPrefix(InjectLabel, Prefix)}
	for _, d := range table {
		names = append(names, d.Name)
	}
	if meant, ok := Nearest(fold(name), names); ok {
		return fmt.Sprintf("unknown %s %s: did you mean %s?", what, key, Prefix+meant)
	}
	return fmt.Sprintf("unknown %s %s: the label is %s, and the annotations are %s", what, key, names[0], strings.Join(names[1:], ", "))
}

// longestQuote bounds how much of a bad value is repeated in a message.
const longestQuote = 120

func badValue(key, value string, err error) string {
	if _, located := errors.AsType[*lineError](err); located {
		return fmt.Sprintf("%s: %v", key, err)
	}
	return fmt.Sprintf("%s: invalid value %.*q: %v", key, longestQuote, value, err)
}
