package admin

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// question is the request that is explained.
type question struct {
	head *message.Head
	// described is false if the request is only the default, "GET /".
	described bool
}

// String leaves out the query, which may hold a credential.
func (q question) String() string {
	path, _, _ := strings.Cut(q.head.Target, "?")
	return q.head.Method + " " + path
}

// addrParts splits what findAddress takes into an authority and the path and query that follow it. A slash
// before the port, as in "shop/cart:80", starts no path.
var addrParts = regexp.MustCompile(`^(?:\w+://([^/?#]+)|([^?#]*?:\d+))([/?][^#]*)?(?:#.*)?$`)

// readQuestion returns the request that /explain is asked about. What is not said of it is as in "GET /".
func readQuestion(query url.Values) (question, error) {
	var host, path string
	if parts := addrParts.FindStringSubmatch(strings.TrimSpace(query.Get("addr"))); parts != nil {
		host, path = cmp.Or(parts[1], parts[2]), parts[3]
	}
	path = cmp.Or(strings.TrimSpace(query.Get("path")), path)
	method := strings.ToUpper(strings.TrimSpace(query.Get("method")))
	head := &message.Head{Version: message.HTTP2, Method: cmp.Or(method, "GET"), Target: "/" + strings.TrimPrefix(path, "/"), Authority: host}
	if !message.ValidToken(head.Method) {
		return question{}, fmt.Errorf("%.100q is not a method", method)
	}
	if !message.ValidTarget(head.Target) {
		return question{}, fmt.Errorf("%.100q is not a path: write a space as %%20", path)
	}
	for _, text := range query["header"] {
		name, value, found := strings.Cut(text, ":")
		field := message.Field{Name: strings.TrimSpace(name), Value: strings.TrimSpace(value)}
		if !found || !message.ValidToken(field.Name) {
			return question{}, fmt.Errorf("%.100q is not a header: want NAME: VALUE", text)
		}
		if field.Is("host") {
			head.Authority = field.Value
		}
		head.Fields = append(head.Fields, field)
	}
	if method == "" && head.IsGRPC() {
		head.Method = "POST"
	}
	return question{head: head, described: method != "" || path != "" || len(head.Fields) > 0}, nil
}
