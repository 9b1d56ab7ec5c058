package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// A kind is a kind of object that leads to pods.
type kind struct{ singular, short, group string }

var (
	podKind     = kind{"pod", "po", ""}
	serviceKind = kind{"service", "svc", ""}
	kinds       = []kind{
		podKind, serviceKind, {"deployment", "deploy", "apps"}, {"statefulset", "sts", "apps"},
		{"daemonset", "ds", "apps"}, {"replicaset", "rs", "apps"}, {"job", "job", "batch"},
	}
)

// findKind reads a kind as kubectl does: deploy, Deployment, deployments.apps or deployments.v1.apps.
func findKind(text string) (kind, bool) {
	name, group, _ := strings.Cut(strings.ToLower(text), ".")
	for _, k := range kinds {
		if slices.Contains([]string{k.singular, k.singular + "s", k.short}, name) && slices.Contains([]string{"", k.group, "v1." + k.group}, group) {
			return k, true
		}
	}
	return kind{}, false
}

// get begins a request for the objects of this kind in a namespace.
func (k kind) get(cluster *kube.Client, namespace string) *rest.Request {
	request := cluster.Core.Get()
	if k.group != "" {
		request = request.AbsPath("/apis", k.group, "v1")
	}
	return request.Namespace(namespace).Resource(k.singular + "s").Timeout(replyTimeout)
}

// reference names an object.
type reference struct {
	kind            kind
	namespace, name string
}

func (r reference) String() string {
	return fmt.Sprintf("%s %s/%s", r.kind.singular, r.namespace, r.name)
}

// parseReference reads [NAMESPACE/][KIND/]NAME. flag is the value of --namespace.
func parseReference(text, flag, defaultNamespace string) (reference, error) {
	parts := strings.Split(strings.TrimSpace(text), "/")
	if len(parts) > 3 || slices.Contains(parts, "") || strings.Contains(text, ":") {
		return reference{}, fmt.Errorf("%q is not POD, NAMESPACE/POD or KIND/NAME, such as deploy/web", text)
	}
	r, before := reference{kind: podKind, name: parts[len(parts)-1]}, parts[:len(parts)-1]
	if len(before) > 0 {
		if k, ok := findKind(before[len(before)-1]); ok {
			r.kind, before = k, before[:len(before)-1]
		}
	}
	switch {
	case len(before) == 0:
		r.namespace = cmp.Or(flag, defaultNamespace)
	case len(before) > 1:
		return reference{}, fmt.Errorf("%q is no kind that has pods; use deploy, sts, ds, rs, job or svc", before[1])
	case flag != "" && flag != before[0]:
		return reference{}, fmt.Errorf("%q is outside --namespace %s, or %q is none of deploy, sts, ds, rs, job and svc", text, flag, before[0])
	default:
		r.namespace = before[0]
	}
	return r, nil
}

// findPods returns the pods with a sidecar that text names, the one that kubectl would choose first.
func findPods(ctx context.Context, cluster *kube.Client, text, namespaceFlag string) ([]*corev1.Pod, error) {
	r, err := parseReference(text, namespaceFlag, cluster.Namespace)
	if err != nil {
		return nil, err
	}
	if r.kind == podKind {
		pod, err := getPod(ctx, cluster, r.namespace, r.name)
		return []*corev1.Pod{pod}, err
	}
	// A namespace may be called "jobs" or "services", and NAMESPACE/POD must go on naming its pods.
	if namespace, name, _ := strings.Cut(text, "/"); name == r.name && cmp.Or(namespaceFlag, namespace) == namespace {
		if pod, err := getPod(ctx, cluster, namespace, name); err == nil {
			return []*corev1.Pod{pod}, nil
		}
	}
	selector, err := selectorOf(ctx, cluster, r)
	if err != nil {
		return nil, err
	}
	return selectPods(ctx, cluster, r.namespace, selector.String(), r.String())
}

// getPod returns a clear error if the pod is missing, unmeshed or finished, where a port-forward would fail obscurely.
func getPod(ctx context.Context, cluster *kube.Client, namespace, name string) (*corev1.Pod, error) {
	var pod corev1.Pod
	switch err := podKind.get(cluster, namespace).Name(name).Do(ctx).Into(&pod); {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no pod %s in namespace %s; for a workload, write deploy/%[1]s or the like", name, namespace)
	case err != nil:
		return nil, err
	case !isMeshed(&pod):
		return nil, fmt.Errorf("pod %s/%s has no sidecar; `outrigger check` says why", namespace, name)
	case hasFinished(&pod):
		return nil, fmt.Errorf("pod %s/%s has finished", namespace, name)
	}
	// A pod whose sidecar is not ready stays Pending. kubectl will not forward to one, but the node does.
	return &pod, nil
}

func selectorOf(ctx context.Context, cluster *kube.Client, r reference) (labels.Selector, error) {
	result := r.kind.get(cluster, r.namespace).Name(r.name).Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no %s %s in namespace %s", r.kind.singular, r.name, r.namespace)
	} else if err != nil {
		return nil, err
	}
	raw, _ := result.Raw() // Its error is the one above.
	var selector metav1.LabelSelector
	var err error
	if r.kind == serviceKind {
		selector.MatchLabels, err = decodeSelector[map[string]string](raw)
	} else {
		selector, err = decodeSelector[metav1.LabelSelector](raw)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", r, err)
	}
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return nil, fmt.Errorf("%s has no selector; name a pod, or give -l", r)
	}
	return metav1.LabelSelectorAsSelector(&selector)
}

func decodeSelector[T any](encoded []byte) (T, error) {
	var object struct{ Spec struct{ Selector T } }
	err := json.Unmarshal(encoded, &object)
	return object.Spec.Selector, err
}

// selectPods returns the matching pods that have a sidecar, and an error if there is none. owner is for that error.
func selectPods(ctx context.Context, cluster *kube.Client, namespace, selector, owner string) ([]*corev1.Pod, error) {
	pods, err := listPods(ctx, cluster, namespace, selector)
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("%s has no running pod", owner)
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !isMeshed(pod) })
	if len(pods) == 0 {
		return nil, fmt.Errorf("%s has no pod with a sidecar; `outrigger check` says why", owner)
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return pods, nil
}

// rank is lower for a pod that is more likely to have traffic.
func rank(pod *corev1.Pod) int {
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	switch {
	case pod.Status.PodIP == "":
		return 3
	case pod.DeletionTimestamp != nil:
		return 2
	case !slices.ContainsFunc(pod.Status.Conditions, isReady):
		return 1
	}
	return 0
}

// listPods lists the unfinished pods of a namespace, or of all if that is empty.
func listPods(ctx context.Context, cluster *kube.Client, namespace, selector string) (pods []*corev1.Pod, err error) {
	var list corev1.PodList
	options := &metav1.ListOptions{LabelSelector: selector}
	err = podKind.get(cluster, namespace).VersionedParams(options, cluster.Parameters).Do(ctx).Into(&list)
	for i := range list.Items {
		if !hasFinished(&list.Items[i]) {
			pods = append(pods, &list.Items[i])
		}
	}
	return pods, err
}

func isMeshed(pod *corev1.Pod) bool {
	return pod.Annotations[policy.StatusAnnotation] == policy.StatusInjected
}

func hasFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
