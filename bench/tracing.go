package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
	"github.com/outrigger-mesh/outrigger/internal/lab"
	"github.com/outrigger-mesh/outrigger/internal/lab/testapp"
)

const otlpPort = 4318

var (
	withTracing    = contender{"outrigger", "Outrigger, tracing 1%", subject, inBoth, addTracing}
	withoutTracing = contender{"outrigger", "Outrigger, no tracing", peer, inBoth, addService}
)

// addTracing sets trace-sample on both pods, as a namespace's annotation would. Both export over mutual TLS, to a
// Service whose own sidecar is not charged.
func addTracing(ctx context.Context, r *rig) error {
	endpoint, err := startCollector(ctx, r)
	if err != nil {
		return err
	}
	for _, pod := range r.sidecars() {
		err := pod.Edit(ctx, func(object *corev1.Pod) {
			object.Annotations[policy.Prefix+"trace-endpoint"] = endpoint
			object.Annotations[policy.Prefix+"trace-sample"] = "1%"
		})
		if err != nil {
			return err
		}
	}
	if err := addService(ctx, r); err != nil {
		return err
	}
	// A tracer that exports nothing would be cheap, so requests are made until both have exported.
	for _, pod := range r.sidecars() {
		if err := pod.Sidecar.Await(ctx, func() error { return expectExport(ctx, r, pod) }); err != nil {
			return err
		}
	}
	return nil
}

// startCollector starts a receiver that discards what it gets, and returns its URL.
func startCollector(ctx context.Context, r *rig) (string, error) {
	pods, err := r.lab.AddPods(ctx, lab.PodSpec{Name: r.id + "-collector", Annotations: map[string]string{"mtls": "strict"}, SidecarCPUs: []int{r.bench.loadCPU}})
	if err != nil {
		return "", err
	}
	listener, err := pods[0].Listen(fmt.Sprint(":", otlpPort))
	if err != nil {
		return "", err
	}
	r.collector = testapp.New("collector")
	r.collector.StartHTTP(listener, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) { _, _ = io.Copy(io.Discard, request.Body) }))
	service, err := r.lab.AddService(ctx, lab.ServiceSpec{Name: r.id + "-collector", Ports: []lab.Port{{Name: "http", Port: otlpPort, Target: otlpPort}}}, pods...)
	if err != nil {
		return "", err
	}
	return "http://" + service.Addr(), nil
}

var someExported = regexp.MustCompile(`\noutrigger_spans_exported_total [1-9]`)

func expectExport(ctx context.Context, r *rig, pod *lab.Pod) error {
	for range 10 {
		if _, err := r.client.Fetch(ctx, "http://"+r.address); err != nil {
			return err
		}
	}
	metrics, err := pod.Fetch(ctx, lab.AdminURL+"/metrics")
	if err == nil && !someExported.Match(metrics) {
		return fmt.Errorf("%s has exported no span", pod.Name)
	}
	return err
}
