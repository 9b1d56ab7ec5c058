package message

import (
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
)

func TestEveryByteIsJudgedAtEveryPlace(t *testing.T) {
	for _, filler := range []string{"a", "\xff", "\t"} {
		for place := range 20 {
			for c := range 256 {
				s := strings.Repeat(filler, place) + string([]byte{byte(c)}) + strings.Repeat(filler, 19-place)
				token := httpguts.ValidHeaderFieldName(s)
				if ValidToken(s) != token || ValidLowerToken(s) != (token && s == strings.ToLower(s)) {
					t.Errorf("%q: a token is %t, and one in lower case %t", s, ValidToken(s), ValidLowerToken(s))
				}
				if ValidValue(s) == strings.ContainsAny(s, "\x00\r\n") {
					t.Errorf("%q: a value is %t", s, ValidValue(s))
				}
			}
		}
	}
}
