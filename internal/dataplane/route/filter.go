package route

import (
	"cmp"
	"slices"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// HasFilters reports whether FilterRequest or FilterReply may change anything.
func (t *Target) HasFilters() bool {
	return len(t.config.Request) > 0 || len(t.config.Reply) > 0 || t.config.Host != "" || t.Route.Path != nil
}

// FilterRequest applies the route's filters to an HTTP request, once, before its first attempt.
func (t *Target) FilterRequest(head *message.Head) {
	head.Fields = changeFields(head.Fields, t.config.Request)
	if t.Route.Path != nil || t.config.Host != "" {
		rewrite(head, t.config.Host, t.Route.Path)
	}
}

// FilterReply applies the route's filters to the head of an HTTP reply.
func (t *Target) FilterReply(head *message.Head) {
	head.Fields = changeFields(head.Fields, t.config.Reply)
}

func changeFields(fields []message.Field, changes []mesh.HeaderChange) []message.Field {
	for _, change := range changes {
		_, present := message.Lookup(fields, change.Name)
		if change.Action == mesh.AddHeaderIfAbsent && present || change.Action == mesh.ReplaceHeaderIfPresent && !present {
			continue
		}
		if change.Action != mesh.AppendHeader {
			fields = slices.DeleteFunc(fields, func(f message.Field) bool { return f.Is(change.Name) })
		}
		if change.Action != mesh.RemoveHeader {
			fields = append(fields, message.Field{Name: change.Name, Value: change.Value})
		}
	}
	return fields
}

// rewrite replaces a request's authority unless host is empty, and its path unless path is nil.
func rewrite(head *message.Head, host string, path *mesh.PathRewrite) {
	// A server believes the authority in a target rather than the Host field, so that one moves to the field.
	authority, origin := mesh.SplitTarget(head.Target)
	head.Target = origin
	if path != nil {
		head.Target = path.Apply(origin)
	}
	host = cmp.Or(host, authority)
	if host != "" {
		setHost(head, host)
	}
}

func setHost(head *message.Head, host string) {
	named := head.Authority != ""
	if named {
		head.Authority = host
	}
	for i := range head.Fields {
		if head.Fields[i].Is("host") {
			head.Fields[i].Value, named = host, true
		}
	}
	switch {
	case named:
	case head.Version == message.HTTP2:
		head.Authority = host
	default:
		head.Fields = append(head.Fields, message.Field{Name: "Host", Value: host})
	}
}

// authorityOf returns the authority that a server would take a request to name.
func authorityOf(head *message.Head) string {
	authority, _ := mesh.SplitTarget(head.Target)
	return cmp.Or(authority, head.Host())
}
