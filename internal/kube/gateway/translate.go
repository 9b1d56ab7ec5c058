package gateway

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// These are limits of the API's own schema.
const (
	maxItems   = 16
	maxMatches = 64
	maxWeight  = 1_000_000
)

const (
	serviceKind = "Service"
	// coreGroup is how routes that were written for Linkerd spell the empty group.
	coreGroup = "core"
)

var (
	rulesPath = Path{"spec", "rules"}
	// durationSyntax is that of GEP-2257.
	durationSyntax = regexp.MustCompile(`^([0-9]{1,5}(h|m|s|ms)){1,4}$`)
)

// Translate reads a *gatewayv1.HTTPRoute, a *gatewayv1.GRPCRoute or an *Unreadable. Other types give nil.
func Translate(source metav1.Object) *Route {
	t := translator{route: &Route{
		Name:       Name{cmp.Or(source.GetNamespace(), metav1.NamespaceDefault), source.GetName()},
		Created:    source.GetCreationTimestamp().UTC(),
		Generation: source.GetGeneration(),
	}}
	switch source := source.(type) {
	case *gatewayv1.HTTPRoute:
		t.route.Kind = HTTPRoute
		t.parents(source.Spec.ParentRefs)
		rules := source.Spec.Rules
		if len(rules) == 0 {
			rules = []gatewayv1.HTTPRouteRule{{}}
		}
		t.spec(source.Spec.Hostnames, len(rules), func(i int) Rule { return t.httpRule(rulesPath.item(i), &rules[i]) })
	case *gatewayv1.GRPCRoute:
		t.route.Kind = GRPCRoute
		t.parents(source.Spec.ParentRefs)
		rules := source.Spec.Rules
		t.spec(source.Spec.Hostnames, len(rules), func(i int) Rule { return t.grpcRule(rulesPath.item(i), &rules[i]) })
	case *Unreadable:
		return source.translate()
	default:
		return nil
	}
	return t.route
}

type translator struct{ route *Route }

// unsupported notes something that the API allows and the mesh cannot do.
func (t *translator) unsupported(effect Effect, path Path, format string, args ...any) *Problem {
	problem := Problem{Path: path, Message: fmt.Sprintf(format, args...), Effect: effect, Reason: gatewayv1.RouteReasonUnsupportedValue}
	t.route.Problems = append(t.route.Problems, problem)
	return &t.route.Problems[len(t.route.Problems)-1]
}

// malformed notes something that the API server refuses. It has an effect all the same, since the CRDs of
// another release may let it through.
func (t *translator) malformed(effect Effect, path Path, format string, args ...any) *Problem {
	problem := t.unsupported(effect, path, format, args...)
	problem.Malformed = true
	return problem
}

// notedSince reports whether a problem with this effect has been noted since there were count of them.
func (t *translator) notedSince(count int, effect Effect) bool {
	return slices.ContainsFunc(t.route.Problems[count:], func(p Problem) bool { return p.Effect == effect })
}

func (t *translator) checkCount(effect Effect, path Path, count, most int) {
	if count > most {
		t.malformed(effect, path, "there are %d, and at most %d are allowed", count, most)
	}
}

func (t *translator) checkPort(effect Effect, path Path, port gatewayv1.PortNumber) (valid bool) {
	valid = port >= 1 && port <= 65535
	if !valid {
		t.malformed(effect, path, "a port must be from 1 to 65535, not %d", port)
	}
	return valid
}

func (t *translator) checkDNSName(effect Effect, path Path, name string) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		t.malformed(effect, path, "%.80q must be made of lower-case letters, digits, dashes and dots", name)
	}
}

func checkChoice[T ~string](t *translator, effect Effect, path Path, value T, choices ...T) {
	if slices.Contains(choices, value) {
		return
	}
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	t.malformed(effect, path, "%.80q is none of %s", value, strings.Join(words, ", "))
}

func valueOr[T any](pointer *T, fallback T) T {
	if pointer == nil {
		return fallback
	}
	return *pointer
}

func isCore(group gatewayv1.Group) bool { return group == "" || group == coreGroup }

// isForMesh also claims the near misses, which no other controller would report.
func isForMesh(ref gatewayv1.ParentReference) bool {
	group := valueOr(ref.Group, gatewayv1.GroupName)
	return strings.EqualFold(string(valueOr(ref.Kind, "")), serviceKind) && (isCore(group) || group == gatewayv1.GroupName || group == "v1")
}

func (t *translator) parents(refs []gatewayv1.ParentReference) {
	for i, ref := range refs {
		if !isForMesh(ref) {
			continue
		}
		path := Path{"spec", "parentRefs"}.item(i)
		if ref.Name == "" {
			t.malformed(NotAttached, path, "the parent has no name")
		}
		if ref.Port != nil {
			t.checkPort(NotAttached, path.to("port"), *ref.Port)
		}
		t.route.Parents = append(t.route.Parents, Parent{t.serviceName(ref.Namespace, ref.Name), ref, path})
	}
}

func (t *translator) serviceName(namespace *gatewayv1.Namespace, name gatewayv1.ObjectName) Name {
	return Name{cmp.Or(string(valueOr(namespace, "")), t.route.Name.Namespace), string(name)}
}

// spec reads what both kinds of route have.
func (t *translator) spec(hostnames []gatewayv1.Hostname, rules int, rule func(i int) Rule) {
	if len(t.route.Parents) == 0 {
		return
	}
	t.checkDNSName(NotAttached, Path{"metadata", "name"}, t.route.Name.Name)
	t.checkDNSName(NotAttached, Path{"metadata", "namespace"}, t.route.Name.Namespace)
	t.route.hasHostnames = len(hostnames) > 0
	switch {
	case rules == 0:
		t.unsupported(Remark, rulesPath, "there are no rules, so no call matches")
	case rules > maxItems:
		t.unsupported(Remark, rulesPath, "there are %d rules, and a cluster takes at most %d in one route", rules, maxItems)
	}
	for i := range rules {
		before := len(t.route.Problems)
		translated := rule(i)
		translated.Name = cmp.Or(translated.Name, strconv.Itoa(i))
		if !t.notedSince(before, RuleDropped) {
			t.charge(rulesPath.item(i), &translated)
		}
		if !t.notedSince(before, RuleDropped) {
			t.route.Rules = append(t.route.Rules, translated)
			continue
		}
		// What else is wrong with a rule that is not there does nothing to requests.
		for j := before; j < len(t.route.Problems); j++ {
			if problem := &t.route.Problems[j]; problem.Effect != Remark {
				problem.Effect = RuleDropped
			}
		}
	}
}

func (t *translator) httpRule(path Path, source *gatewayv1.HTTPRouteRule) Rule {
	matches := source.Matches
	if len(matches) == 0 {
		matches = []gatewayv1.HTTPRouteMatch{{}}
	}
	var rule Rule
	for i, match := range matches {
		rule.Matches = append(rule.Matches, t.httpMatch(path.to("matches").item(i), match))
	}
	t.timeouts(&rule, path.to("timeouts"), valueOr(source.Timeouts, gatewayv1.HTTPRouteTimeouts{}))
	if source.Retry != nil {
		rule.Retry = t.retry(path.to("retry"), source.Retry)
	}
	t.actions(&rule, path, source)
	return rule
}

func (t *translator) grpcRule(path Path, source *gatewayv1.GRPCRouteRule) Rule {
	matches := source.Matches
	if len(matches) == 0 {
		matches = []gatewayv1.GRPCRouteMatch{{}}
	}
	var rule Rule
	for i, match := range matches {
		rule.Matches = append(rule.Matches, t.grpcMatch(path.to("matches").item(i), match))
	}
	// Apart from its matches, a gRPC rule is an HTTP one with fewer fields.
	asHTTP := gatewayv1.HTTPRouteRule{Name: source.Name, Filters: httpFilters(source.Filters), SessionPersistence: source.SessionPersistence}
	for _, backend := range source.BackendRefs {
		asHTTP.BackendRefs = append(asHTTP.BackendRefs, gatewayv1.HTTPBackendRef{BackendRef: backend.BackendRef, Filters: httpFilters(backend.Filters)})
	}
	t.actions(&rule, path, &asHTTP)
	return rule
}

// actions completes a rule that has its matches.
func (t *translator) actions(rule *Rule, path Path, source *gatewayv1.HTTPRouteRule) {
	if source.Name != nil {
		rule.Name = string(*source.Name)
		t.checkDNSName(RuleDropped, path.to("name"), rule.Name)
	}
	if source.SessionPersistence != nil {
		t.unsupported(RuleDropped, path.to("sessionPersistence"),
			"session persistence is not supported: annotate the backend's Service with %shash-key instead", policy.Prefix)
	}
	t.checkCount(RuleDropped, path.to("matches"), len(rule.Matches), maxMatches)
	t.checkCount(RuleDropped, path.to("backendRefs"), len(source.BackendRefs), maxItems)
	rule.Filters = t.filters(path.to("filters"), source.Filters, rule.Matches)
	for i, backend := range source.BackendRefs {
		rule.Backends = append(rule.Backends, t.backend(path.to("backendRefs").item(i), backend, rule.Matches))
	}
	switch {
	case rule.Redirect != nil && len(rule.Backends) > 0:
		t.malformed(RequestsFail, path.to("backendRefs"), "a rule that redirects can have no backends")
		rule.Invalid = true
	case rule.Redirect != nil || rule.Invalid:
	case len(rule.Backends) == 0:
		t.unsupported(Remark, path, "the rule has no backendRefs, so its requests get 500: to keep them at the Service, name it as a backend")
	case !slices.ContainsFunc(rule.Backends, func(b Backend) bool { return b.Weight > 0 }):
		t.unsupported(Remark, path.to("backendRefs"), "every weight is 0, so the rule's requests get 500")
	}
}

func (t *translator) backend(path Path, source gatewayv1.HTTPBackendRef, matches []Match) Backend {
	weight := valueOr(source.Weight, 1)
	if weight < 0 || weight > maxWeight {
		t.malformed(RuleDropped, path.to("weight"), "a weight must be from 0 to %d, not %d", maxWeight, weight)
	}
	backend := Backend{
		Reference: t.reference(RequestsFail, path, source.BackendObjectReference),
		Weight:    uint32(weight),
		Filters:   t.filters(path.to("filters"), source.Filters, matches),
	}
	// xDS can say these of a route, and not of one of its clusters.
	if backend.Redirect != nil || len(backend.Mirrors) > 0 || backend.Rewrite.FullPath != "" || backend.Rewrite.Prefix != nil {
		t.unsupported(RequestsFail, path.to("filters"), "a redirect, a mirror or a new path is not supported on a backend: put the filter on the rule")
		backend.Invalid = true
	}
	return backend
}

func (t *translator) reference(effect Effect, path Path, source gatewayv1.BackendObjectReference) Reference {
	reference := Reference{Service: t.serviceName(source.Namespace, source.Name), path: path}
	group, kind := valueOr(source.Group, ""), valueOr(source.Kind, serviceKind)
	switch {
	case !isCore(group) || kind != serviceKind:
		problem := t.unsupported(effect, path, `a backend must be a Service in the group "", not a %.80s in %.80q`, kind, group)
		problem.Reason = gatewayv1.RouteReasonInvalidKind
	case source.Name == "":
		t.malformed(effect, path, "the backend has no name").Reason = gatewayv1.RouteReasonBackendNotFound
	case source.Port == nil:
		t.malformed(effect, path, "the backend needs the port of Service %s", reference.Service).Reason = gatewayv1.RouteReasonBackendNotFound
	case t.checkPort(effect, path.to("port"), *source.Port):
		reference.Port = uint16(*source.Port)
	}
	return reference
}

func (t *translator) duration(path Path, text *gatewayv1.Duration) *time.Duration {
	if text == nil {
		return nil
	}
	duration, err := time.ParseDuration(string(*text))
	if err != nil || !durationSyntax.MatchString(string(*text)) {
		t.malformed(RuleDropped, path, "%.80q is not a duration in whole h, m, s or ms, such as 1s500ms", *text)
		return nil
	}
	return &duration
}

func (t *translator) timeouts(rule *Rule, path Path, source gatewayv1.HTTPRouteTimeouts) {
	rule.Timeout = t.duration(path.to("request"), source.Request)
	rule.AttemptTimeout = t.duration(path.to("backendRequest"), source.BackendRequest)
	if whole := valueOr(rule.Timeout, 0); whole > 0 && valueOr(rule.AttemptTimeout, 0) > whole {
		t.malformed(RuleDropped, path.to("backendRequest"), "one attempt cannot have longer than the whole request's %v", whole)
	}
}

func (t *translator) retry(path Path, source *gatewayv1.HTTPRouteRetry) *Retry {
	retry := &Retry{Retries: source.Attempts, Backoff: valueOr(t.duration(path.to("backoff"), source.Backoff), 0)}
	switch retries := valueOr(source.Attempts, 0); {
	case retries < 0:
		t.malformed(RuleDropped, path.to("attempts"), "the number is negative")
	case retries > policy.MaxRetries:
		t.unsupported(RuleDropped, path.to("attempts"), "at most %d retries are supported", policy.MaxRetries)
	}
	for i, status := range source.Codes {
		if status < 400 || status > 599 {
			t.malformed(RuleDropped, path.to("codes").item(i), "a status to retry must be from 400 to 599, not %d", status)
		}
		retry.Statuses = append(retry.Statuses, uint32(status))
	}
	return retry
}
