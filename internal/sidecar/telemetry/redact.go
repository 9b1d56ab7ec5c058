package telemetry

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// Redacted stands in for a query value, or a value that may be a credential.
const Redacted = "[redacted]"

var (
	// credentialWords mark a header or query parameter whose name contains one.
	credentialWords = []string{
		"auth", "cookie", "token", "secret", "key", "pass", "pwd", "session", "credential", "signature", "jwt",
		"assertion", "bearer", "csrf", "xsrf", "hmac", "saml", "oidc", "ticket", "websocket-protocol",
	}
	// shortCredentialWords count only as a whole word of a name, as in x-user-otp or reset_code.
	shortCredentialWords = []string{"code", "sig", "sid", "otp", "totp", "pin", "pw", "dpop"}

	// credentialValue finds an HTTP authentication scheme or a JWT, whatever carries it.
	credentialValue = regexp.MustCompile(`(?i:\b(?:bearer|basic|negotiate|ntlm)(?: |\+|%20)+[\w.~+/=%-]{8,})|eyJ[\w-]{6,}\.[\w.-]+`)
	userInfo        = regexp.MustCompile(`://[^/?#\s]*@`)
	parameter       = regexp.MustCompile(`[?&;#][^?&;#=]+=[^&;#]*`)
	// member is one name=value of a header that is a list, as baggage is.
	member = regexp.MustCompile(`(?:^|[,\s])[\w.%-]+\s*=\s*(?:"[^"]*"?|[^,;&]*)`)
)

// IsCredentialName reports whether the name of a header or query parameter suggests that its value is a credential.
func IsCredentialName(name string) bool {
	name = strings.ToLower(name)
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return !unicode.IsLetter(r) }) {
		if slices.Contains(shortCredentialWords, word) {
			return true
		}
	}
	return slices.ContainsFunc(credentialWords, func(word string) bool { return strings.Contains(name, word) })
}

func redactField(f message.Field, shownQuery []string) string {
	// gRPC's binary metadata could hold anything.
	if f.Sensitive || IsCredentialName(f.Name) || strings.HasSuffix(strings.ToLower(f.Name), "-bin") {
		return Redacted
	}
	if strings.Contains(f.Value, "=") {
		f.Value = member.ReplaceAllStringFunc(f.Value, redactMember)
	}
	return redactURLs(f.Value, shownQuery)
}

// redactText takes credentials out of a request target, or out of a header's value, which may be a URL.
func redactText(text string) string {
	if strings.Contains(text, "@") {
		text = userInfo.ReplaceAllLiteralString(text, "://"+Redacted+"@")
	}
	if strings.Contains(text, "=") {
		text = parameter.ReplaceAllStringFunc(text, redactParameter)
	}
	if strings.ContainsAny(text, " +%J") {
		text = credentialValue.ReplaceAllLiteralString(text, Redacted)
	}
	return text
}

func redactParameter(pair string) string {
	name, value, _ := strings.Cut(pair[1:], "=")
	if IsCredentialName(unescape(name)) || holdsCredentialURL(unescape(value)) {
		return pair[:1] + name + "=" + Redacted
	}
	return pair
}

func redactMember(pair string) string {
	if name, _, _ := strings.Cut(pair, "="); IsCredentialName(name) {
		return name + "=" + Redacted
	}
	return pair
}

// holdsCredentialURL looks one level into a parameter such as a redirect's target.
func holdsCredentialURL(value string) bool {
	return userInfo.MatchString(value) || slices.ContainsFunc(parameter.FindAllString(value, -1), func(pair string) bool {
		name, _, _ := strings.Cut(pair[1:], "=")
		return IsCredentialName(name)
	})
}

func unescape(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		return plain
	}
	return text
}
