// Package policy defines Outrigger's labels and annotations. One table says what each annotation means,
// where it may stand and how it is read; resolving, validation and the reference page all come from it.
// The package links nothing of Kubernetes, so the sidecar can use it.
package policy
