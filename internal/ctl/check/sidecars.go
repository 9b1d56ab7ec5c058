package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/contract/probe"
	"github.com/outrigger-mesh/outrigger/internal/kube/gateway"
	"github.com/outrigger-mesh/outrigger/internal/kube/inject"
)

const (
	// podsAsked bounds how many pods of one image are tried, until one answers.
	podsAsked  = 3
	askTimeout = 5 * time.Second
)

// noteSidecar keeps a pod whose sidecar is running and follows the controller.
func (c *cluster) noteSidecar(pod *corev1.Pod) {
	if _, otherServer := pod.Annotations[policy.BootstrapAnnotation]; otherServer {
		return
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if status.Name == inject.SidecarName && status.State.Running != nil {
			image := cmp.Or(status.ImageID, status.Image)
			c.sidecars[image] = append(c.sidecars[image], gateway.Name{Namespace: pod.Namespace, Name: pod.Name})
		}
	}
}

// checkSidecars names the pods whose sidecars are too old for a route or a fallback that applies to their calls.
func (c *cluster) checkSidecars(ctx context.Context) {
	// An image is asked about at most once, and only if some pod that runs it is concerned.
	isOld := map[string]func() bool{}
	for image := range c.sidecars {
		isOld[image] = sync.OnceValue(func() bool { return c.askIfOld(ctx, image) })
	}
	oldAmong := func(concerned func(pod gateway.Name) bool) string {
		var names []string
		for image, pods := range c.sidecars {
			if !slices.ContainsFunc(pods, concerned) || !isOld[image]() {
				continue
			}
			for _, pod := range pods {
				if concerned(pod) {
					names = append(names, pod.String())
				}
			}
		}
		slices.Sort(names)
		return strings.Join(names, ", ")
	}
	for _, route := range c.routing.routes {
		actions := route.NewActions()
		if actions == 0 {
			continue
		}
		switch pods := oldAmong(func(pod gateway.Name) bool { return route.Governs(&c.routing, pod.Namespace) }); {
		case pods == "":
		case actions.Essential():
			c.fail("", fmt.Sprintf("%s: some sidecars are too old for its %s, and answer 503 where they should redirect or rewrite: restart %s", route, actions, pods))
		default:
			c.warn("", fmt.Sprintf("%s: some sidecars are too old for its %s, and forward requests without it: restart %s", route, actions, pods))
		}
	}
	for _, f := range c.routing.fallbacks {
		if pods := oldAmong(f.appliesTo); pods != "" {
			c.warn("", fmt.Sprintf("%s: some sidecars are too old for %s: restart %s", f.subject, fallbackKey, pods))
		}
	}
}

// askIfOld asks a running sidecar. An image's tag says nothing, since everyone builds images under tags of their own.
func (c *cluster) askIfOld(ctx context.Context, image string) (old bool) {
	pods := c.sidecars[image]
	features, err := c.features(ctx, pods)
	if err != nil {
		c.warn("", fmt.Sprintf("could not ask whether the sidecar %s, which runs in %s, is new enough for routes and fallbacks: %v", image, plural(len(pods), "pod"), err))
	}
	return err == nil && !slices.Contains(features, probe.RoutesFeature)
}

// features returns the answer of the first pod that gives one.
func (c *cluster) features(ctx context.Context, pods []gateway.Name) (features []string, err error) {
	for _, pod := range pods[:min(len(pods), podsAsked)] {
		result := c.client.Core.Get().Namespace(pod.Namespace).Resource("pods").Name(fmt.Sprint(pod.Name, ":", inject.HealthPort)).
			SubResource("proxy").Suffix(probe.FeaturesPath).Timeout(askTimeout).Do(ctx)
		err = result.Error()
		// The first release has no such route. The API server's own 404, for a pod that has gone, would be a Status.
		if apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err) {
			return nil, nil
		}
		if err == nil {
			text, _ := result.Raw() // its error is the one above
			return strings.Fields(string(text)), nil
		}
	}
	return nil, err
}
