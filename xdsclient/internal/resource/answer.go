package resource

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
)

// maxAnswerBytes bounds the body of a direct response, which is queued whole however slowly its client reads.
const maxAnswerBytes = 64 << 10

var redirectStatuses = map[routev3.RedirectAction_RedirectResponseCode]int{
	routev3.RedirectAction_MOVED_PERMANENTLY:  http.StatusMovedPermanently,
	routev3.RedirectAction_FOUND:              http.StatusFound,
	routev3.RedirectAction_SEE_OTHER:          http.StatusSeeOther,
	routev3.RedirectAction_TEMPORARY_REDIRECT: http.StatusTemporaryRedirect,
	routev3.RedirectAction_PERMANENT_REDIRECT: http.StatusPermanentRedirect,
}

// schemeSyntax is that of RFC 3986 §3.1, in lower case.
var schemeSyntax = regexp.MustCompile(`^[a-z][-+.a-z0-9]*$`)

func redirect(in *routev3.RedirectAction, match *routev3.RouteMatch, outer scope) (*mesh.Answer, error) {
	if err := refuse(in, "path_rewrite"); err != nil {
		return nil, err
	}
	status, known := redirectStatuses[in.GetResponseCode()]
	if !known {
		return nil, fmt.Errorf("response_code %v is not supported", in.GetResponseCode())
	}
	out := &mesh.Redirect{
		Scheme: strings.ToLower(in.GetSchemeRedirect()), Host: in.GetHostRedirect(), Port: uint16(in.GetPortRedirect()),
		StripQuery: in.GetStripQuery(),
	}
	if in.GetHttpsRedirect() {
		out.Scheme = "https"
	}
	if out.Scheme != "" && !schemeSyntax.MatchString(out.Scheme) {
		return nil, fmt.Errorf("scheme_redirect %q is not a scheme", out.Scheme)
	}
	if in.GetPortRedirect() > math.MaxUint16 {
		return nil, fmt.Errorf("port_redirect %d is not a port", in.GetPortRedirect())
	}
	var err error
	out.Path, err = pathRewrite(in, match)
	if path := in.GetPathRedirect(); path != "" {
		out.Path = &mesh.PathRewrite{Part: mesh.WholePath, Text: escapeTarget(path)}
	}
	return &mesh.Answer{Status: status, Redirect: out, Reply: outer.reply}, cmp.Or(err, checkHost("host_redirect", out.Host))
}

func directResponse(in *routev3.DirectResponseAction, outer scope) (*mesh.Answer, error) {
	if err := refuse(in, "body_format"); err != nil {
		return nil, err
	}
	if in.GetStatus() < 200 || in.GetStatus() > 599 {
		return nil, fmt.Errorf("status %d is not from 200 to 599", in.GetStatus())
	}
	out := &mesh.Answer{Status: int(in.GetStatus()), Reply: outer.reply}
	switch body := in.GetBody().GetSpecifier().(type) {
	case nil:
	case *corev3.DataSource_InlineString:
		out.Body = []byte(body.InlineString)
	case *corev3.DataSource_InlineBytes:
		out.Body = body.InlineBytes
	default:
		return nil, errors.New("the body must be inline_string or inline_bytes")
	}
	if len(out.Body) > maxAnswerBytes {
		return nil, fmt.Errorf("the body has more than %d bytes", maxAnswerBytes)
	}
	return out, nil
}
