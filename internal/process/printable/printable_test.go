package printable

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTextSpellsOutWhatATerminalWouldObey(t *testing.T) {
	for input, want := range map[string]string{
		"/café/<b>東京</b>":  "/café/<b>東京</b>",
		"a\x1b[2Jb":        `a\x1b[2Jb`,
		"one\r\ntwo\tcell": `one\r\ntwo\tcell`,
		"\u009b31m\x7f":    `\u009b31m\x7f`,
		"\x9b31m":          `\x9b31m`,
		"exe.\u202etxt":    `exe.\u202etxt`,
	} {
		if got := Text(input); got != want {
			t.Errorf("Text(%q) = %s, want %s", input, got, want)
		}
	}
}

func TestJSONKeepsTheValueAndHoldsNothingHidden(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.String().Draw(t, "value") + "\u009b\x7f\u202e\U000e0001"
		encoded, _ := json.Marshal(value)
		escaped := JSON(encoded)
		var decoded string
		if err := json.Unmarshal(escaped, &decoded); err != nil || decoded != value {
			t.Fatalf("%s decodes to %q, %v", escaped, decoded, err)
		}
		if strings.ContainsFunc(string(escaped), hidden) {
			t.Fatalf("%q still holds a hidden character", escaped)
		}
	})
}
