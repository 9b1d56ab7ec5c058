package policy

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// longestTypo bounds the text that is compared; nothing longer counts as a typo.
const longestTypo = 64

// isNear reports whether typed could be a typo of word.
func isNear(typed, word string) bool {
	if typed == "" || len(typed) > longestTypo {
		return false
	}
	return levenshtein.ComputeDistance(typed, word) <= max(2, len(word)/3) ||
		len(typed) >= 3 && (strings.Contains(word, typed) || strings.Contains(typed, word))
}

// Nearest returns the word that typed is most likely a typo of.
func Nearest(typed string, words []string) (best string, found bool) {
	least := 0
	for _, word := range words {
		if !isNear(typed, word) {
			continue
		}
		if d := levenshtein.ComputeDistance(typed, word); !found || d < least {
			best, least, found = word, d, true
		}
	}
	return best, found
}

func notOneOf(typed string, words []string) error {
	if word, ok := Nearest(typed, words); ok {
		return fmt.Errorf("did you mean %q?", word)
	}
	return fmt.Errorf("want one of %s", strings.Join(words, ", "))
}
