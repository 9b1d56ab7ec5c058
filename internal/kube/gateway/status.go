package gateway

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// ControllerName marks our entries in a route's status.
const ControllerName gatewayv1.GatewayController = "outrigger.dev/controller"

const (
	// reasonConflicted is GEP-1294's, for which the API has no constant.
	reasonConflicted gatewayv1.RouteConditionReason = "Conflicted"
	// maxListed keeps a condition's message readable, and far within the API's limit.
	maxListed = 10
)

// StatusOf returns every controller's entries in the status of a route. Other types give nil.
func StatusOf(source metav1.Object) []gatewayv1.RouteParentStatus {
	switch route := source.(type) {
	case *gatewayv1.HTTPRoute:
		return route.Status.Parents
	case *gatewayv1.GRPCRoute:
		return route.Status.Parents
	case *Unreadable:
		return StatusOf(route.Object)
	}
	return nil
}

// IsOurs reports whether an entry has our ControllerName.
func IsOurs(entry gatewayv1.RouteParentStatus) bool { return entry.ControllerName == ControllerName }

// Verdict is what the author of a route is told.
type Verdict struct {
	// Parents has an entry for each of the route's Parents. Its conditions have no time.
	Parents []gatewayv1.RouteParentStatus
	// Problems holds the route's own, and those that come of the objects around it.
	Problems []Problem
}

// Evaluate judges a route.
func Evaluate(cluster Cluster, route *Route) Verdict {
	problems := slices.Concat(route.Problems, route.unresolved(cluster))
	var references, rules []Problem
	for _, problem := range problems {
		switch {
		case problem.Effect == Remark || problem.Effect == NotAttached:
		case problem.Effect == RuleDropped, problem.Reason == gatewayv1.RouteReasonUnsupportedValue, problem.Reason == gatewayv1.RouteReasonIncompatibleFilters:
			rules = append(rules, problem)
		default:
			references = append(references, problem)
		}
	}
	resolved := route.condition(gatewayv1.RouteConditionResolvedRefs, true, gatewayv1.RouteReasonResolvedRefs, "All references are resolved")
	if len(references) > 0 {
		resolved = route.condition(gatewayv1.RouteConditionResolvedRefs, false, references[0].Reason, list(references))
	}
	hasValidRule := len(rules) == 0 || slices.ContainsFunc(route.Rules, func(r Rule) bool { return !r.Invalid })

	verdict := Verdict{Problems: problems}
	for _, parent := range route.Parents {
		message, problem := route.attach(cluster, parent)
		if problem != nil {
			verdict.Problems = append(verdict.Problems, *problem)
		}
		conditions := []metav1.Condition{route.condition(gatewayv1.RouteConditionAccepted, true, gatewayv1.RouteReasonAccepted, message), resolved}
		switch {
		case problem != nil && problem.Effect == NotAttached:
			conditions[0] = route.condition(gatewayv1.RouteConditionAccepted, false, problem.Reason, problem.String())
		case !hasValidRule:
			conditions[0] = route.condition(gatewayv1.RouteConditionAccepted, false, rules[0].Reason, list(rules))
		case len(rules) > 0:
			// The API prescribes the first two words.
			conditions = append(conditions, route.condition(gatewayv1.RouteConditionPartiallyInvalid, true, rules[0].Reason, "Dropped Rule(s), or parts of them: "+list(rules)))
		}
		verdict.Parents = append(verdict.Parents, gatewayv1.RouteParentStatus{ParentRef: parent.ref, ControllerName: ControllerName, Conditions: conditions})
	}
	return verdict
}

// unresolved finds the backends and mirrors that lead nowhere.
func (r *Route) unresolved(cluster Cluster) (problems []Problem) {
	look := func(reference Reference, effect Effect) {
		if reference.Port == 0 {
			return // Translate has said why.
		}
		if problem := reference.problem(cluster); problem != nil {
			problem.Effect = effect
			problems = append(problems, *problem)
		}
	}
	for _, rule := range r.Rules {
		for _, backend := range rule.Backends {
			if backend.Weight > 0 {
				look(backend.Reference, RequestsFail)
			} else {
				look(backend.Reference, NoShare)
			}
		}
		for _, mirror := range rule.Mirrors {
			look(mirror.Reference, NotMirrored)
		}
	}
	return problems
}

// attach describes what the route governs through one parent. The problem, if any, says what it does not.
func (r *Route) attach(cluster Cluster, parent Parent) (message string, problem *Problem) {
	ports, problem := parent.ports(cluster)
	if problem != nil {
		return "", problem
	}
	var held []string
	for _, port := range ports {
		holders, excesses := withinBudget(candidates(cluster, r.Name.Namespace, parent.Service, port))
		switch {
		case r.Kind == HTTPRoute && len(holders) > 0 && holders[0].Kind == GRPCRoute:
			conflict := fmt.Sprintf("%s has port %d of Service %s, and a GRPCRoute beats an HTTPRoute", holders[0], port, parent.Service)
			problem = &Problem{Path: parent.path, Message: conflict, Effect: Remark, Reason: reasonConflicted}
		case excesses[r.Name] != "":
			full := fmt.Sprintf("the route is left out of port %d of Service %s: with the older routes it would be over the budget of %s", port, parent.Service, excesses[r.Name])
			problem = &Problem{Path: parent.path, Message: full, Effect: Remark, Reason: gatewayv1.RouteReasonUnsupportedValue}
		default:
			held = append(held, fmt.Sprint(port))
		}
	}
	if len(held) == 0 {
		problem.Effect = NotAttached
		return "", problem
	}
	callers := "meshed pods"
	if r.Name.Namespace != parent.Service.Namespace {
		callers += " in the namespace " + r.Name.Namespace
	}
	message = fmt.Sprintf("The route governs calls from %s to port %s", callers, strings.Join(held, ", "))
	if problem != nil {
		message += ". " + problem.Message
	}
	if r.hasHostnames {
		message += ". Its hostnames do not apply to a Service"
	}
	return message, problem
}

func (r *Route) condition(kind gatewayv1.RouteConditionType, holds bool, reason gatewayv1.RouteConditionReason, message string) metav1.Condition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return metav1.Condition{Type: string(kind), Status: status, Reason: string(reason), Message: message, ObservedGeneration: r.Generation}
}

func list(problems []Problem) string {
	var texts []string
	for _, problem := range problems[:min(len(problems), maxListed)] {
		texts = append(texts, problem.String())
	}
	if len(problems) > maxListed {
		texts = append(texts, fmt.Sprintf("And %d more, which outrigger check lists", len(problems)-maxListed))
	}
	return strings.Join(texts, ". ")
}
