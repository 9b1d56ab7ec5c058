// Package conformance runs the Gateway API's own mesh tests, unchanged, against the cluster that the kubeconfig names.
// That cluster must have Outrigger and the Gateway API's CRDs. make conformance provides both on the test node.
//
// It is a module of its own so that the suite's dependencies stay out of Outrigger's. Keep the dependencies that the two
// share at the same versions, or the build cache holds everything twice. The tests carry the build tag "cluster".
package conformance
