package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/ctl/inspect/suggest"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// sidecarsAtOnce bounds the port-forwards that the API server is asked for together.
const sidecarsAtOnce = 16

// Suggest returns the suggest command.
func Suggest() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "suggest",
		Short: "Print the least allow rules that admit the calls that a namespace's sidecars have seen",
		Long: `Suggest asks each sidecar in a namespace who has called its pod since it started, and prints
rules for the namespace's annotation ` + policy.Prefix + `allow. Comments say how long the sidecars
have watched, and which callers use plaintext. It changes nothing.

It exits with status 1 if a sidecar did not answer, since that pod's callers are then missing.`,
		Example: `  outrigger suggest -n shop > rules.yaml
  kubectl annotate namespace shop --overwrite ` + policy.Prefix + `enforcement=audit ` + policy.Prefix + `allow="$(cat rules.yaml)"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if t.admin != "" {
				return t.suggestForOne(cmd.Context(), cmd.OutOrStdout())
			}
			return t.suggestForNamespace(cmd.Context(), cmd.OutOrStdout())
		},
	}
	t.addPlaceFlags(cmd)
	cmd.Flags().Lookup("admin").Usage = "ask only the admin port at `HOST:PORT`, for rules to put on that pod"
	return cmd
}

func (t *target) suggestForOne(ctx context.Context, out io.Writer) error {
	sidecar := t.adminClient()
	defer sidecar.close()
	seen, err := askCallers(ctx, sidecar)
	if err != nil {
		return err
	}
	workload := suggest.Workload{Name: seen.Pod, Seen: []api.Callers{seen}}
	_, err = io.WriteString(out, suggest.Document([]suggest.Workload{workload}, func(netip.Addr) string { return "" }))
	return err
}

func askCallers(ctx context.Context, sidecar *client) (api.Callers, error) {
	seen, _, err := get[api.Callers](ctx, sidecar, "/callers", nil)
	if isMissingRoute(err) {
		err = fmt.Errorf("the sidecar of %s is too old to know its callers: restart the pod", sidecar.name)
	} else if err == nil && seen.Since.IsZero() {
		err = fmt.Errorf("the sidecar of %s has no configuration yet", sidecar.name)
	}
	return seen, err
}

func (t *target) suggestForNamespace(ctx context.Context, out io.Writer) error {
	cluster, err := kube.Connect(t.kubeconfig, t.kubeContext)
	if err != nil {
		return err
	}
	namespace := cmp.Or(t.namespace, cluster.Namespace)
	pods, err := runningPods(ctx, cluster, namespace)
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !isMeshed(pod) })
	if len(pods) == 0 {
		return fmt.Errorf("namespace %s has no running pod with a sidecar", namespace)
	}
	seen, failures := make([]api.Callers, len(pods)), make([]error, len(pods))
	var group errgroup.Group
	group.SetLimit(sidecarsAtOnce)
	for i, pod := range pods {
		group.Go(func() error {
			sidecar := podClient(cluster, pod)
			defer sidecar.close()
			seen[i], failures[i] = askCallers(ctx, sidecar)
			return nil
		})
	}
	_ = group.Wait() // each failure is in failures
	if _, err := io.WriteString(out, suggest.Document(byWorkload(pods, seen, failures), addressNamer(ctx, cluster, namespace))); err != nil {
		return err
	}
	return errors.Join(failures...)
}

// byWorkload groups what each pod answered.
func byWorkload(pods []*corev1.Pod, seen []api.Callers, failures []error) (all []suggest.Workload) {
	indexes := map[string][]int{}
	for i, pod := range pods {
		indexes[suggest.WorkloadOf(pod)] = append(indexes[suggest.WorkloadOf(pod)], i)
	}
	for _, name := range slices.Sorted(maps.Keys(indexes)) {
		w := suggest.Workload{Name: name}
		var own []*corev1.Pod
		for _, i := range indexes[name] {
			own = append(own, pods[i])
			if failures[i] != nil {
				w.Notes = append(w.Notes, "Some of its callers may be missing: "+failures[i].Error())
			} else {
				w.Seen = append(w.Seen, seen[i])
			}
			if _, overrides := pods[i].Annotations[policy.Prefix+"allow"]; overrides {
				w.Notes = append(w.Notes, "Its pods have an allow of their own, which beats the namespace's.")
			}
		}
		others := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return slices.Contains(own, pod) })
		w.Labels, w.AlsoSelected = suggest.Selector(own, others)
		all = append(all, w)
	}
	return all
}

// runningPods lists those of a namespace, or of all if that is empty.
func runningPods(ctx context.Context, cluster *kube.Client, namespace string) (pods []*corev1.Pod, err error) {
	var list corev1.PodList
	err = cluster.Core.Get().Namespace(namespace).Resource("pods").Param("fieldSelector", "status.phase=Running").Timeout(replyTimeout).Do(ctx).Into(&list)
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods, err
}

// addressNamer names the workload at an address. It lists the cluster's pods when it is first asked, or the
// namespace's if that is all that it may.
func addressNamer(ctx context.Context, cluster *kube.Client, namespace string) func(netip.Addr) string {
	var names map[string]string
	return func(address netip.Addr) string {
		if names == nil {
			names = map[string]string{}
			pods, err := runningPods(ctx, cluster, "")
			if err != nil {
				pods, _ = runningPods(ctx, cluster, namespace) // a name is only a courtesy
			}
			for _, pod := range pods {
				for _, host := range pod.Status.HostIPs {
					names[host.IP] = "node " + pod.Spec.NodeName
				}
				for _, own := range pod.Status.PodIPs {
					if !pod.Spec.HostNetwork {
						names[own.IP] = pod.Namespace + "/" + suggest.WorkloadOf(pod)
					}
				}
			}
		}
		return names[address.String()]
	}
}
