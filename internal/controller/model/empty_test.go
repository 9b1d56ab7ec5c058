package model_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/controller/model"
	. "github.com/outrigger-mesh/outrigger/internal/controller/model/modeltest"
)

const bystander = `{kind: Pod, metadata: {name: caller, uid: c}, status: {phase: Running, podIP: 10.244.1.1}}`

func emptyServices(m *model.Model) (self *mesh.Self, read []model.Key) {
	read = m.Read(func(v *model.View) { self = v.Self("default", "caller", "c") })
	return self, read
}

func TestASidecarIsToldOfTheEmptyServicesInItsNamespace(t *testing.T) {
	const empty, none = "[10.96.0.1:80]", "[]"
	dualStack := Edit(Web, "clusterIP: 10.96.0.1", `clusterIP: 10.96.0.1, clusterIPs: [10.96.0.1, "fd00::1"]`)
	// One model goes through all the cases, so each is also an update.
	m := Cluster(t)
	for _, c := range []struct {
		name      string
		documents []string
		want      string
	}{
		{"no slice", []string{Web}, empty},
		{"an endpoint", []string{Web, Pod(1), Slice(1)}, none},
		{"an unready endpoint", []string{Web, Unready(Pod(1)), Edit(Slice(1), "ready: true", "ready: false")}, empty},
		{"a ready pod whose slice is lost", []string{Web, Pod(1)}, none},
		{"an empty slice", []string{Web, Slice()}, empty},
		{"a terminating endpoint that serves", []string{Web, Edit(Slice(1), "ready: true", "ready: false, serving: true, terminating: true")}, none},
		{"endpoints in one family", []string{dualStack, Pod(1), Slice(1)}, "[[fd00::1]:80]"},
		{"no endpoint again", []string{Web}, empty},
		{"a route", []string{Web, Route("")}, none},
		{"a route for another namespace's callers", []string{Web, Edit(Route(""), "{name: web}", "{name: web, namespace: other}")}, empty},
		{"a fallback", []string{Edit(Web, "name: web", "name: web, annotations: {outrigger.dev/fallback: spare}")}, none},
		{"a fallback that is off", []string{Edit(Web, "name: web", "name: web, annotations: {outrigger.dev/fallback: 'off'}")}, empty},
		{"no Service", nil, none},
		{"another namespace", []string{Edit(Web, "name: web", "name: web, namespace: other")}, none},
		{"a headless Service", []string{Edit(Web, "10.96.0.1", "None")}, none},
	} {
		Set(t, m, append(c.documents, bystander)...)
		if self, _ := emptyServices(m); fmt.Sprint(self.EmptyServices) != c.want {
			t.Errorf("with %s: got %v, want %s", c.name, self.EmptyServices, c.want)
		}
	}
}

func TestTheListOfEmptyServicesIsBounded(t *testing.T) {
	documents := []string{bystander}
	for i := range mesh.MaxEmptyServices + 10 {
		documents = append(documents, Edit(Web, "name: web", fmt.Sprint("name: web-", i), "10.96.0.1", fmt.Sprint("10.96.1.", i)))
	}
	if self, _ := emptyServices(Cluster(t, documents...)); len(self.EmptyServices) != mesh.MaxEmptyServices {
		t.Errorf("the sidecar is told of %d", len(self.EmptyServices))
	}
}

func TestOnlyAServicesFirstAndLastEndpointsConcernOtherPods(t *testing.T) {
	m := Cluster(t, bystander, Web, Pod(1), Slice(1))
	concerns := func(documents ...string) bool {
		_, read := emptyServices(m)
		m.TakeChanges()
		Set(t, m, append(documents, bystander, Web)...)
		changed := m.TakeChanges().Keys
		return slices.ContainsFunc(read, func(key model.Key) bool { _, ok := changed[key]; return ok })
	}
	if concerns(Pod(1), Pod(2), Slice(1, 2)) {
		t.Error("a second endpoint has the whole namespace rebuilt")
	}
	if !concerns(Slice()) {
		t.Error("the loss of the last endpoint goes unnoticed")
	}
	if !concerns(Pod(1), Slice(1)) {
		t.Error("the first endpoint goes unnoticed")
	}
}
