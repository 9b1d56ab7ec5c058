package policy

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// maxCount bounds every whole number, so that arithmetic on one cannot overflow.
const maxCount = math.MaxInt32

// trim drops what people leave around a value: spaces, a block scalar's newline, a trailing comma.
func trim(text string) string { return strings.TrimFunc(text, isSeparator) }

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

func items(text string) []string { return strings.FieldsFunc(text, isSeparator) }

// fold gives a keyword its canonical spelling, so that ROUND_ROBIN is round-robin.
func fold(text string) string { return strings.ReplaceAll(strings.ToLower(trim(text)), "_", "-") }

var (
	offWords = []string{"off", "false", "no", "none", "disabled"}
	onWords  = []string{"on", "true", "yes", "enabled"}
)

func isOff(text string) bool { return slices.Contains(offWords, fold(text)) }
func isOn(text string) bool  { return slices.Contains(onWords, fold(text)) }

// orOff reads "off" as the zero value, and "on" as the text given for it, if any.
func orOff[T any](on string, parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		var zero T
		switch {
		case isOff(text):
			return zero, nil
		case isOn(text) && on != "":
			return parse(on)
		}
		value, err := parse(text)
		if word := fold(text); err != nil && strings.HasPrefix(word, "o") && !isOn(word) && isNear(word, "off") {
			return zero, errors.New(`did you mean "off"?`)
		}
		return value, err
	}
}

// toggle reads a switch whose on position has the given name.
func toggle(on string) func(string) (bool, error) {
	return func(text string) (bool, error) {
		switch word := fold(text); {
		case word == on || isOn(word):
			return true, nil
		case isOff(word):
			return false, nil
		default:
			return false, notOneOf(word, []string{on, "off"})
		}
	}
}

type choice[T any] struct {
	word  string
	value T
}

func oneOf[T any](choices []choice[T]) func(string) (T, error) {
	return func(text string) (T, error) {
		word := fold(text)
		var words []string
		for _, c := range choices {
			if c.word == word {
				return c.value, nil
			}
			words = append(words, c.word)
		}
		var zero T
		return zero, notOneOf(word, words)
	}
}

func count(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(trim(text))
		switch {
		case err == nil && least <= n && n <= most:
			return n, nil
		case most == maxCount && n <= most:
			return 0, fmt.Errorf("want a whole number of at least %d", least)
		default:
			return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
		}
	}
}

var decimalSyntax = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)$`)

// parseDecimal is strconv.ParseFloat without signs, exponents, hexadecimal, NaN and infinity.
func parseDecimal(text string) (float64, bool) {
	if !decimalSyntax.MatchString(text) {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil
}

func parseFactor(text string) (float64, error) {
	n, ok := parseDecimal(trim(text))
	if !ok || n < 1 || n > maxCount {
		return 0, errors.New(`want a number of at least 1, such as "1.25"`)
	}
	return n, nil
}

// parsePercent returns a share from 0 to 1.
func parsePercent(text string) (float64, error) {
	n, ok := parseDecimal(strings.TrimSpace(strings.TrimSuffix(trim(text), "%")))
	if !ok || n > 100 {
		return 0, errors.New(`want a percentage from 0 to 100, such as "20%"`)
	}
	return n / 100, nil
}

func parseRetryBudget(text string) (float64, error) {
	share, err := parsePercent(text)
	if err == nil && share == 0 {
		return 0, errors.New(`want a percentage above 0, or "off" for no limit; for no retries, set retries to "0"`)
	}
	return share, err
}

func parseDuration(text string) (time.Duration, error) {
	text = strings.Join(strings.Fields(strings.ToLower(trim(text))), "")
	if n, bare := parseDecimal(text); bare && n != 0 {
		return 0, fmt.Errorf("a duration needs a unit, as in %q or %q", text+"s", text+"ms")
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New(`want a duration in ms, s, m or h, such as "500ms" or "1m30s"`)
	}
	return d, nil
}
