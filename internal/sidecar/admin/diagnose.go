package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/failure"
	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/report"
	"github.com/outrigger-mesh/outrigger/lb"
)

const (
	// failureMemory is how long a failure stays a finding: time enough to see an alert and run a command.
	failureMemory = 5 * time.Minute
	// rootWarning leaves time to distribute a new root before the old one expires.
	rootWarning = 30 * 24 * time.Hour
	// noticeableShare is the share of server errors below which the application is not pointed at.
	noticeableShare = 0.01
	// namedBackends is how many backends one finding names.
	namedBackends = 3
)

// diagnosis turns the sidecar's state into findings.
type diagnosis struct {
	now      time.Time
	findings []api.Finding
	// byCaller holds the subjects and reasons whose failures have a finding for each caller.
	byCaller map[[2]string]bool
}

func newDiagnosis(now time.Time) *diagnosis {
	return &diagnosis{now: now, findings: []api.Finding{}, byCaller: map[[2]string]bool{}}
}

func (d *diagnosis) add(severity api.Severity, code api.Code, subject, message, advice string) {
	finding := api.Finding{Severity: severity, Code: code, Subject: subject, Message: message, Advice: advice}
	if !slices.Contains(d.findings, finding) {
		d.findings = append(d.findings, finding)
	}
}

func (d *diagnosis) has(subject string, codes ...api.Code) bool {
	return slices.ContainsFunc(d.findings, func(f api.Finding) bool { return f.Subject == subject && slices.Contains(codes, f.Code) })
}

func (d *diagnosis) sorted() []api.Finding {
	rank := map[api.Severity]int{api.Error: 0, api.Warning: 1}
	slices.SortStableFunc(d.findings, func(a, b api.Finding) int { return cmp.Compare(rank[a.Severity], rank[b.Severity]) })
	return d.findings
}

func (d *diagnosis) ago(t time.Time) string { return wholeSeconds(d.now.Sub(t)) + " ago" }

func wholeSeconds(d time.Duration) string { return max(d, 0).Round(time.Second).String() }

func (d *diagnosis) stuck(err error) {
	d.add(api.Error, api.DataPathStuck, "", err.Error(),
		"The sidecar is starved of CPU or has hit a bug. Check its CPU limit, and save /debug/pprof/goroutine?debug=2.")
}

// sidecar finds what affects every call. self may be nil.
func (d *diagnosis) sidecar(status api.Status, self *mesh.Self) {
	d.controlPlane(status.ControlPlane, self != nil)
	d.certs(status.Certs)
	for _, blocker := range status.Blockers {
		// Skip a blocker that one of the findings above already explains.
		name, _, _ := strings.Cut(blocker, ":")
		if name == CertificateBlocker && d.has("", api.NoCertificate, api.CertificateExpired) ||
			name == ConfigurationBlocker && d.has("", api.ControllerUnreachable) {
			continue
		}
		d.add(api.Error, api.NotReady, "", "The sidecar is not ready: "+blocker, "")
	}
	if status.Draining {
		d.add(api.Warning, api.Draining, "", "The pod is shutting down. New inbound requests are handed back; outbound calls still work.", "")
	}
	for _, problem := range ownAnnotationProblems(self) {
		d.badAnnotation("", problem)
	}
}

// The names of the things that readiness waits for.
const (
	RedirectsBlocker     = "redirects"
	ConfigurationBlocker = "configuration"
	CertificateBlocker   = "certificate"
)

func (d *diagnosis) controlPlane(c api.ControlPlane, configured bool) {
	const advice = "Check the controller's pods and log, and any NetworkPolicy between them and this pod."
	cause := cmp.Or(c.LastError, "it has not answered yet")
	age := wholeSeconds(time.Duration(c.AgeSeconds * float64(time.Second)))
	switch {
	case c.Connected:
	case configured:
		d.add(api.Warning, api.ControllerUnreachable, "",
			fmt.Sprintf("The controller at %s is unreachable: %s. Calls go on with the configuration of %s ago.", c.Server, cause, age), advice)
	default:
		d.add(api.Error, api.ControllerUnreachable, "",
			fmt.Sprintf("The controller at %s is unreachable: %s. The sidecar has no configuration and is not ready.", c.Server, cause), advice)
	}
	for _, problem := range c.Problems {
		d.add(api.Warning, api.ConfigProblem, "", problem, "/xds on the admin port shows each resource as it was received.")
	}
}

func (d *diagnosis) certs(c api.Certs) {
	if c.Source == "" {
		return
	}
	advice := fmt.Sprintf("Restore the source of certificates (%s). The sidecar keeps trying and needs no restart.", c.Source)
	switch expires := c.Expires(); {
	case !expires.IsZero() && d.now.After(expires):
		d.add(api.Error, api.CertificateExpired, "", fmt.Sprintf("This pod's certificate expired %s, so it is not ready and meshed calls fail. Renewal: %s",
			d.ago(expires), cmp.Or(c.Error, "the source has offered no newer one")), advice)
	case c.Unusable != "":
		d.add(api.Error, api.NoCertificate, "", "This pod has no usable certificate, so it is not ready and meshed calls fail: "+c.Unusable, advice)
	case c.Error != "":
		d.add(api.Warning, api.RenewalFailing, "",
			fmt.Sprintf("The certificate expires in %s and cannot be renewed: %s", wholeSeconds(expires.Sub(d.now)), c.Error), advice)
	}
	if last := c.RootsExpire(); !last.IsZero() && last.Sub(d.now) < rootWarning {
		d.add(api.Warning, api.RootExpiring, "", "No trusted root is valid beyond "+last.UTC().Format(time.RFC3339)+".", "Rotate the root before then.")
	}
}

func (d *diagnosis) badAnnotation(subject, problem string) {
	d.add(api.Warning, api.BadAnnotation, subject, problem,
		"Correct it. Meanwhile a call setting takes its next level's value; a bad `mtls` means strict, and a bad `allow-from`, `allow` or `rate-limit` admits nobody.")
}

func annotationProblems(scope policy.Scope, annotations policy.Annotations) []string {
	var problems []string
	for _, problem := range policy.Validate(scope, annotations) {
		problems = append(problems, fmt.Sprintf("Bad annotation on the %s: %s", scope, problem.Message))
	}
	return problems
}

func ownAnnotationProblems(self *mesh.Self) []string {
	if self == nil {
		return nil
	}
	return append(annotationProblems(policy.OnPod, self.PodAnnotations), annotationProblems(policy.OnNamespace, self.NamespaceAnnotations)...)
}

// InvalidAnnotations counts the mistakes on the pod, its namespace and the Services that it calls.
func InvalidAnnotations(state report.State) int {
	count, seen := len(ownAnnotationProblems(state.Self)), map[string]bool{}
	for _, d := range state.Destinations {
		if d.Config != nil && !seen[d.Config.Name] {
			seen[d.Config.Name] = true
			count += len(policy.Validate(policy.OnService, d.Config.Annotations))
		}
	}
	return count
}

// destination finds what is wrong with one address. config may be nil.
func (d *diagnosis) destination(view api.Destination, config *mesh.Destination) {
	if config == nil {
		return
	}
	for _, problem := range annotationProblems(policy.OnService, config.Annotations) {
		d.badAnnotation(view.Name, problem)
	}
	for _, c := range view.Clusters {
		subject := view.Name
		if len(view.Clusters) > 1 {
			subject += " (" + c.Name + ")"
		}
		if config.Kind == mesh.Pod {
			d.pod(subject, c)
			continue
		}
		if hasNoEndpoints(c) {
			d.noEndpoints(subject, view, c)
		}
		d.cluster(subject, c)
	}
	d.backendAnnotations(config)
	d.invalidBackends(view)
	d.fallbacks(view)
	d.refusal(view)
}

// pod finds what is wrong with a pod that is called by its address. It gets those calls whatever its state.
func (d *diagnosis) pod(subject string, c api.Cluster) {
	for _, b := range backendsWhere(c, inState(lb.StateEjected, lb.StateBackoff, lb.StateFailedCheck)) {
		d.add(api.Warning, api.BackendFailing, subject, fmt.Sprintf("%s is called by its address, and fails: %s.", b.Name(), d.whyUnusable(b)),
			"Read that pod's log. The application chose the address, so its calls cannot go to another pod.")
	}
	d.failedHandshake(subject, c)
}

func (d *diagnosis) cluster(subject string, c api.Cluster) {
	if c.Panicking {
		d.add(api.Error, api.Panicking, subject, "So many backends are failing that ejections are ignored and all of them get calls.",
			"Look for a cause that they share, such as a dependency or a bad release.")
	}
	if ejected := backendsWhere(c, inState(lb.StateEjected)); len(ejected) > 0 {
		d.add(api.Warning, api.BackendEjected, subject,
			fmt.Sprintf("%d of %d backends ejected for failing: %s.", len(ejected), len(c.Backends), d.nameBackends(ejected)),
			"Read those pods' logs. They get calls again, one at a time at first, when the ejection ends.")
	}
	if failing := backendsWhere(c, inState(lb.StateBackoff, lb.StateFailedCheck)); len(failing) > 0 {
		d.add(api.Warning, api.BackendFailing, subject,
			fmt.Sprintf("%d of %d backends unreachable or failing the health check: %s.", len(failing), len(c.Backends), d.nameBackends(failing)), "")
	}
	d.failedHandshake(subject, c)
}

func (d *diagnosis) failedHandshake(subject string, c api.Cluster) {
	for _, b := range c.Backends {
		// Another backend may have served the request, and then the destination shows no failure.
		if f := b.LastFailure; f != nil && f.Reason == failure.HandshakeFailed.String() && d.now.Sub(f.Time) < failureMemory {
			d.add(api.Warning, api.HandshakeFailing, subject,
				fmt.Sprintf("The TLS handshake with %s failed %s: %s", b.Name(), d.ago(f.Time), f.Detail), advice[failure.HandshakeFailed])
			break
		}
	}
}

// hasNoEndpoints reports whether the balancer would pick nothing. An only backend always gets the call,
// and so, as a last resort, does one that is draining or backing off.
func hasNoEndpoints(c api.Cluster) bool {
	excluded := backendsWhere(c, inState(lb.StateUnhealthy, lb.StateEjected, lb.StateFailedCheck))
	return len(c.Backends) == 0 || len(c.Backends) > 1 && !c.Panicking && len(excluded) == len(c.Backends)
}

func (d *diagnosis) nameBackends(backends []api.Backend) string {
	var names []string
	for _, b := range backends[:min(len(backends), namedBackends)] {
		why := d.whyUnusable(b)
		if b.EjectedUntil.After(d.now) {
			why += "; back in " + wholeSeconds(b.EjectedUntil.Sub(d.now))
		}
		names = append(names, fmt.Sprintf("%s (%s)", b.Name(), why))
	}
	if more := len(backends) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

func (d *diagnosis) whyUnusable(b api.Backend) string {
	switch f := b.LastFailure; {
	case b.State == string(lb.StateEjected) && b.Ejection != nil:
		return b.Ejection.Detail
	case f != nil:
		return fmt.Sprintf("%s %s: %s", f.Reason, d.ago(f.Time), f.Detail)
	}
	return b.State
}

// traffic finds the calls that failed lately, and says whose fault that was.
func (d *diagnosis) traffic(t api.Traffic) {
	subject, application := t.Destination, "the backends' application"
	if t.Direction == string(report.Inbound) {
		subject, application = "inbound "+t.Destination, "this pod's application"
	}
	for _, f := range t.Failures {
		if d.now.Sub(f.Time) < failureMemory && !d.byCaller[[2]string{subject, f.Reason}] {
			d.failure(subject, f, "from all callers")
		}
	}
	if share := t.Recent.ApplicationShare; share >= noticeableShare {
		d.add(api.Warning, api.ApplicationErrors, subject,
			fmt.Sprintf("%.0f%% of recent calls got a server error from %s. The mesh only passed it on.", 100*share, application),
			"Read the application's log. `outrigger tap --errors` shows the requests.")
	}
}

// failure adds a finding for f. If it has a caller, counted says whose calls its count is of.
func (d *diagnosis) failure(subject string, f api.Failure, counted string) {
	code := api.CallsFailing
	switch f.Reason {
	case failure.ClientGone.String():
		return
	case failure.NotAllowed.String(), failure.MTLSRequired.String():
		if subject != report.PassthroughUnknown {
			code = api.IdentityRefused
		}
	case failure.NoEndpoints.String():
		if d.has(subject, api.NoEndpoints) {
			return
		}
	}
	severity, advice := api.Warning, adviceByName[f.Reason]
	if subject == report.Passthrough && f.Side != string(failure.Mesh) {
		advice = "The address is outside the cluster, and the sidecar only passed the connection on. `outrigger tap --errors` shows which."
	} else if d.now.Sub(f.Time) < time.Minute {
		severity = api.Error
	}
	if subject == report.PassthroughUnknown && f.Side != string(failure.Mesh) {
		advice = "The address is inside the cluster, but no pod or Service port was known to own it. " +
			"`outrigger tap --errors` shows which, and `outrigger explain` what it is now."
	}
	from, count := "", fmt.Sprintf("%d so far", f.Count)
	if f.Caller != "" {
		from, count = " from "+f.Caller, count+" "+counted
	}
	d.add(severity, code, subject, fmt.Sprintf("A call%s failed with %s %s (%s; side: %s): %s",
		from, f.Reason, d.ago(f.Time), count, f.Side, f.Detail), advice)
}

// handshakes finds the callers that were turned away before they could send a request.
func (d *diagnosis) handshakes(events []api.Event) {
	for _, e := range events {
		if e.Kind == string(report.EventHandshake) && d.now.Sub(e.Time) < failureMemory && !d.has(e.Destination, api.HandshakeFailing) {
			d.add(api.Warning, api.HandshakeFailing, e.Destination, fmt.Sprintf("%s (%s)", e.Message, d.ago(e.Time)),
				"Run `outrigger status` on the other pod, and compare the roots under /certs on both.")
		}
	}
}
