package report

// Routing says how a request came to its backend, where that was not simply the Service that it dialled.
// It never changes, so an Observer may keep it.
type Routing struct {
	// Route is the HTTPRoute or GRPCRoute, as "namespace/name", and Rule is its rule's name or index. Both are empty
	// for a fallback or a mirror that no rule led to.
	Route, Rule string
	// Backend is a Service, as "namespace/name:port". It is empty for a redirect and for an invalid backend.
	Backend string
	// MirrorOf is set if the request is a copy, to the destination of the original.
	MirrorOf string
}
