package mesh

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// PathPart is the part of a path that a PathRewrite replaces.
type PathPart uint8

// The parts of a path.
const (
	WholePath PathPart = iota
	// PathPrefix is the first Length bytes.
	PathPrefix
	// PathSegments is the same for a prefix that ends with a segment, so that a slash or nothing follows it.
	PathSegments
	// PathMatches is every match of Pattern.
	PathMatches
)

// PathRewrite puts Text in the place of a part of a request's path.
type PathRewrite struct {
	Part    PathPart
	Length  int
	Pattern *regexp.Regexp
	// Text is a template for Pattern, if that is set.
	Text string
}

// Apply returns the new form of a path and its query, which must have matched the rewrite's route. The query is
// kept, unless a whole path is replaced by one that has its own. A target that is no path, such as "*", is left alone.
func (r *PathRewrite) Apply(origin string) string {
	if !strings.HasPrefix(origin, "/") {
		return origin
	}
	path, query := origin, ""
	if mark := strings.IndexByte(origin, '?'); mark >= 0 {
		path, query = origin[:mark], origin[mark:]
	}
	var rewritten string
	switch r.Part {
	case WholePath:
		rewritten = r.Text
		if !strings.Contains(r.Text, "?") {
			rewritten += query
		}
	case PathPrefix:
		rewritten = r.Text + origin[r.Length:]
	case PathSegments:
		rewritten = r.Text + query
		if len(path) > r.Length {
			rewritten = strings.TrimSuffix(r.Text, "/") + origin[r.Length:]
		}
	case PathMatches:
		rewritten = r.Pattern.ReplaceAllString(path, r.Text) + query
	}
	if !strings.HasPrefix(rewritten, "/") {
		return "/" + rewritten
	}
	return rewritten
}

// Redirect makes a Location from a request's own URL. A field that has its zero value changes nothing.
type Redirect struct {
	Scheme string
	// Host replaces the whole authority, and so drops the request's port.
	Host       string
	Port       uint16
	Path       *PathRewrite
	StripQuery bool
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// Location returns the URL to which a request is sent on. It leaves out a port that is the scheme's default.
func (r *Redirect) Location(scheme, authority, origin string) string {
	host, port := SplitAuthority(authority)
	if port == defaultPorts[scheme] {
		port = "" // so that it follows a change of scheme, as it would if the client had left it out
	}
	if r.Host != "" {
		host, port = SplitAuthority(r.Host)
	}
	if r.Port != 0 {
		port = strconv.Itoa(int(r.Port))
	}
	scheme = cmp.Or(r.Scheme, scheme)
	if port != "" && port != defaultPorts[scheme] {
		host += ":" + port
	}
	if !strings.HasPrefix(origin, "/") {
		origin = "/"
	} else if r.Path != nil {
		origin = r.Path.Apply(origin)
	}
	if r.StripQuery && !r.setsQuery() {
		origin, _, _ = strings.Cut(origin, "?")
	}
	return scheme + "://" + host + origin
}

func (r *Redirect) setsQuery() bool {
	return r.Path != nil && r.Path.Part == WholePath && strings.Contains(r.Path.Text, "?")
}

// SplitAuthority returns a host, with its brackets if it is an IPv6 address, and a port, which may be empty.
func SplitAuthority(authority string) (host, port string) {
	if colon := strings.LastIndexByte(authority, ':'); colon > strings.LastIndexByte(authority, ']') {
		return authority[:colon], authority[colon+1:]
	}
	return authority, ""
}
