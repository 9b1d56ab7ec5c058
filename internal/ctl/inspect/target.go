// Package inspect holds the commands that ask a sidecar's admin port: status, explain, top, tap, suggest, map and dashboard.
package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/kube"
)

// completionTimeout keeps the Tab key from hanging on a cluster that does not answer.
const completionTimeout = 3 * time.Second

// format is the value of --output.
type format string

const (
	tableFormat format = "table"
	jsonFormat  format = "json"
)

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(text string) error {
	*f = format(strings.ToLower(text))
	if *f != tableFormat && *f != jsonFormat {
		return errors.New("want table or json")
	}
	return nil
}

func (f *format) attach(cmd *cobra.Command) {
	*f = tableFormat
	cmd.Flags().VarP(f, "output", "o", "table or json")
	completeFlag(cmd, "output", string(tableFormat), string(jsonFormat))
}

// place holds the flags that say which cluster and namespace.
type place struct{ namespace, kubeconfig, kubeContext string }

func (p *place) attach(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&p.namespace, "namespace", "n", "", "the `NAMESPACE` (default: the kubeconfig's)")
	flags.StringVar(&p.kubeconfig, "kubeconfig", "", "kubeconfig `FILE` (default: as kubectl)")
	flags.StringVar(&p.kubeContext, "context", "", "kubeconfig context `NAME`")
	_ = cmd.RegisterFlagCompletionFunc("namespace", p.completeNamespaces) // The flag exists.
}

// target holds the flags that say which sidecars to ask and how to print their answers.
type target struct {
	place
	admin, selector string
	allPods         bool
	output          format
}

// targetHelp ends the help of each command that takes a target.
const targetHelp = `

TARGET is a pod, or deploy/NAME, sts/NAME, ds/NAME, rs/NAME, job/NAME or svc/NAME, with NAMESPACE/ before it if
you like. -l SELECTOR takes its place, and covers every pod that matches.`

// attach adds the flags to cmd. After the target, cmd takes from least to most further arguments, which name a destination.
func (t *target) attach(cmd *cobra.Command, least, most int) {
	t.addPlaceFlags(cmd)
	t.output.attach(cmd)
	cmd.Flags().StringVarP(&t.selector, "selector", "l", "", "ask every pod whose labels match `SELECTOR`, in place of TARGET")
	cmd.Flags().BoolVar(&t.allPods, "all-pods", t.allPods, "ask every pod of a workload or Service, and not just one")
	cmd.MarkFlagsMutuallyExclusive("admin", "selector")
	cmd.Long = cmp.Or(cmd.Long, cmd.Short+".") + targetHelp

	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch rest := len(args) - t.podArgs(); {
		case rest < 0:
			return errors.New("name a pod or a workload, such as deploy/web, or give -l SELECTOR or --admin HOST:PORT")
		case rest < least:
			return errors.New("name the address to explain, such as payments:80 or 10.96.0.80:80")
		case rest > most && t.admin != "":
			return fmt.Errorf("give a pod or --admin, not both: %q is one argument too many", args[0])
		case rest > most && t.selector != "":
			return fmt.Errorf("give a pod or -l, not both: %q is one argument too many", args[0])
		case rest > most:
			return fmt.Errorf("%q is one argument too many", args[len(args)-1])
		}
		return nil
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		switch rest := len(args) - t.podArgs(); {
		case rest < 0:
			return t.completeTargets(ctx, typed), cobra.ShellCompDirectiveNoFileComp
		case rest < most:
			return t.destinations(ctx, args), cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// addPlaceFlags adds the flags that say where sidecars are found.
func (t *target) addPlaceFlags(cmd *cobra.Command) {
	t.place.attach(cmd)
	cmd.Flags().StringVar(&t.admin, "admin", "", "ask the admin port at `HOST:PORT` directly, in place of TARGET")
}

func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}

func (t *target) podArgs() int {
	if t.admin != "" || t.selector != "" {
		return 0
	}
	return 1
}

// connect returns at least one client, which the caller must close, and the arguments after the target.
// If it chooses one pod of several, it says so on notes.
func (t *target) connect(ctx context.Context, args []string, notes io.Writer) (clients, []string, error) {
	if t.admin != "" {
		return clients{t.adminClient()}, args, nil
	}
	cluster, err := kube.Connect(t.kubeconfig, t.kubeContext)
	if err != nil {
		return nil, nil, err
	}
	pods, err := t.pods(ctx, cluster, args)
	if err != nil {
		return nil, nil, err
	}
	if len(pods) > 1 && t.selector == "" && !t.allPods {
		fmt.Fprintf(notes, "Found %d pods, using %s. --all-pods asks them all.\n", len(pods), pods[0].Name)
		pods = pods[:1]
	}
	var sidecars clients
	for _, pod := range pods {
		sidecar := podClient(cluster, pod)
		if len(pods) > 1 {
			sidecar.label = pod.Namespace + "/" + pod.Name
		}
		sidecars = append(sidecars, sidecar)
	}
	return sidecars, args[t.podArgs():], nil
}

func (t *target) pods(ctx context.Context, cluster *kube.Client, args []string) ([]*corev1.Pod, error) {
	if t.selector == "" {
		return findPods(ctx, cluster, args[0], t.namespace)
	}
	if _, err := labels.Parse(t.selector); err != nil {
		return nil, fmt.Errorf("-l %q: %w", t.selector, err)
	}
	namespace := cmp.Or(t.namespace, cluster.Namespace)
	return selectPods(ctx, cluster, namespace, t.selector, fmt.Sprintf("the selector %s in namespace %s", t.selector, namespace))
}

func (t *target) adminClient() *client {
	address := adminAddress(t.admin)
	return newClient(address, func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", address) })
}

func podClient(cluster *kube.Client, pod *corev1.Pod) *client {
	return newClient("pod "+pod.Namespace+"/"+pod.Name, func(context.Context) (net.Conn, error) { return forward(cluster, pod.Namespace, pod.Name) })
}

// adminAddress also takes a URL, and a host or a port alone.
func adminAddress(text string) string {
	text = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "http://"), "/")
	host, port, err := net.SplitHostPort(text)
	if _, notNumber := strconv.Atoi(text); notNumber == nil {
		port = text
	} else if err != nil {
		host = strings.Trim(text, "[]")
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), cmp.Or(port, strconv.Itoa(api.Port)))
}

// completeTargets offers the pods with a sidecar or, after KIND/, the objects of that kind.
func (t *target) completeTargets(ctx context.Context, typed string) (names []string) {
	cluster, err := kube.Connect(t.kubeconfig, t.kubeContext)
	if err != nil {
		return nil
	}
	k, prefix := podKind, ""
	if before, _, qualified := strings.Cut(typed, "/"); qualified {
		named, known := findKind(before)
		if !known {
			return nil
		}
		k, prefix = named, before+"/"
	}
	raw, err := k.get(cluster, cmp.Or(t.namespace, cluster.Namespace)).DoRaw(ctx)
	var list metav1.PartialObjectMetadataList
	if err != nil || json.Unmarshal(raw, &list) != nil {
		return nil
	}
	for _, object := range list.Items {
		if k != podKind || isMeshed(&corev1.Pod{ObjectMeta: object.ObjectMeta}) {
			names = append(names, prefix+object.Name)
		}
	}
	return names
}

func (p *place) completeNamespaces(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var namespaces corev1.NamespaceList
	if cluster, err := kube.Connect(p.kubeconfig, p.kubeContext); err == nil && cluster.Core.Get().Resource("namespaces").Do(ctx).Into(&namespaces) == nil {
		for _, namespace := range namespaces.Items {
			names = append(names, namespace.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (t *target) destinations(ctx context.Context, args []string) (names []string) {
	sidecars, _, err := t.connect(ctx, args, io.Discard)
	if err != nil {
		return nil
	}
	defer sidecars.close()
	status, _, err := get[api.Status](ctx, sidecars[0], "/status", nil)
	if err != nil {
		return nil
	}
	for _, d := range status.Destinations {
		if d.Kind == "service" {
			names = append(names, plain(d.Name))
		} else {
			names = append(names, d.Address.String())
		}
	}
	return names
}
