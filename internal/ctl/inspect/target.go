// Package inspect holds the commands that ask a sidecar's admin port: status, explain, top, tap and suggest.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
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

// target holds the flags that say which sidecar to ask and how to print its answer.
type target struct {
	admin                              string
	namespace, kubeconfig, kubeContext string
	output                             format
}

// attach adds the flags to cmd. After the pod, cmd takes from least to most further arguments, which name a destination.
func (t *target) attach(cmd *cobra.Command, least, most int) {
	t.output = tableFormat
	t.addPlaceFlags(cmd)
	cmd.Flags().VarP(&t.output, "output", "o", "table or json")
	completeFlag(cmd, "output", string(tableFormat), string(jsonFormat))

	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch rest := len(args) - t.podArgs(); {
		case rest < 0:
			return errors.New("name a pod, or give --admin HOST:PORT")
		case rest < least:
			return errors.New("name the address to explain, such as payments:80 or 10.96.0.80:80")
		case rest > most && t.admin != "":
			return fmt.Errorf("give a pod or --admin, not both: %q is one argument too many", args[0])
		case rest > most:
			return fmt.Errorf("%q is one argument too many", args[len(args)-1])
		}
		return nil
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		switch rest := len(args) - t.podArgs(); {
		case rest < 0:
			return t.meshedPods(ctx), cobra.ShellCompDirectiveNoFileComp
		case rest < most:
			return t.destinations(ctx, args), cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// addPlaceFlags adds the flags that say where sidecars are found.
func (t *target) addPlaceFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&t.admin, "admin", "", "ask the admin port at `HOST:PORT` directly, in place of POD")
	flags.StringVarP(&t.namespace, "namespace", "n", "", "the pod's `NAMESPACE` (default: the kubeconfig's)")
	flags.StringVar(&t.kubeconfig, "kubeconfig", "", "kubeconfig `FILE` (default: as kubectl)")
	flags.StringVar(&t.kubeContext, "context", "", "kubeconfig context `NAME`")
	_ = cmd.RegisterFlagCompletionFunc("namespace", t.completeNamespaces) // The flag exists.
}

func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
}

func (t *target) podArgs() int {
	if t.admin != "" {
		return 0
	}
	return 1
}

// connect returns a client of the sidecar, which the caller must close, and the arguments after the pod.
func (t *target) connect(ctx context.Context, args []string) (*client, []string, error) {
	if t.admin != "" {
		address := adminAddress(t.admin)
		return newClient(address, func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", address) }), args, nil
	}
	cluster, err := kube.Connect(t.kubeconfig, t.kubeContext)
	if err != nil {
		return nil, nil, err
	}
	namespace, name, err := t.splitPod(args[0], cluster.Namespace)
	if err != nil {
		return nil, nil, err
	}
	if err := checkPod(ctx, cluster, namespace, name); err != nil {
		return nil, nil, err
	}
	return newClient("pod "+namespace+"/"+name, func(context.Context) (net.Conn, error) { return forward(cluster, namespace, name) }), args[1:], nil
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

// splitPod reads NAME, NAMESPACE/NAME, and pod/NAME as kubectl prints it.
func (t *target) splitPod(text, defaultNamespace string) (namespace, name string, err error) {
	namespace, name, qualified := strings.Cut(text, "/")
	switch {
	case !qualified:
		namespace, name = cmp.Or(t.namespace, defaultNamespace), text
	case namespace == "pod" || namespace == "pods":
		namespace = cmp.Or(t.namespace, defaultNamespace)
	case t.namespace != "" && t.namespace != namespace:
		return "", "", fmt.Errorf("%q names a pod outside --namespace %s%s", text, t.namespace, podsOnly(namespace))
	}
	if namespace == "" || name == "" || strings.ContainsAny(name, "/:") {
		return "", "", fmt.Errorf("%q is not POD or NAMESPACE/POD", text)
	}
	return namespace, name, nil
}

// podsOnly returns a hint if what was read as a namespace is probably a kind, as in deploy/web.
func podsOnly(namespace string) string {
	switch strings.TrimSuffix(namespace, ".apps") {
	case "deploy", "deployment", "sts", "statefulset", "ds", "daemonset", "job", "svc", "service":
		return "; name one pod, not a workload or a Service"
	}
	return ""
}

func isMeshed(pod *corev1.Pod) bool {
	return pod.Annotations[policy.StatusAnnotation] == policy.StatusInjected
}

func (t *target) meshedPods(ctx context.Context) (names []string) {
	cluster, err := kube.Connect(t.kubeconfig, t.kubeContext)
	if err != nil {
		return nil
	}
	var pods corev1.PodList
	if cluster.Core.Get().Namespace(cmp.Or(t.namespace, cluster.Namespace)).Resource("pods").Do(ctx).Into(&pods) != nil {
		return nil
	}
	for i := range pods.Items {
		if isMeshed(&pods.Items[i]) {
			names = append(names, pods.Items[i].Name)
		}
	}
	return names
}

func (t *target) completeNamespaces(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var namespaces corev1.NamespaceList
	if cluster, err := kube.Connect(t.kubeconfig, t.kubeContext); err == nil && cluster.Core.Get().Resource("namespaces").Do(ctx).Into(&namespaces) == nil {
		for _, namespace := range namespaces.Items {
			names = append(names, namespace.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (t *target) destinations(ctx context.Context, args []string) (names []string) {
	sidecar, _, err := t.connect(ctx, args)
	if err != nil {
		return nil
	}
	defer sidecar.close()
	status, _, err := get[api.Status](ctx, sidecar, "/status", nil)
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
