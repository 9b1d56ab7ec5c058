package admin

import "github.com/outrigger-mesh/outrigger/internal/contract/failure"

// advice is what to do about each failure. The manual's table of reasons is made from it.
var advice = map[failure.Reason]string{
	failure.BadRequest:            "Fix the client. If the port does not carry HTTP, set its `appProtocol` to `tcp`.",
	failure.HeadTooLarge:          "Send at most 64 KiB and 256 fields. Large cookies and tokens are the usual cause.",
	failure.RequestTimeout:        "The client must send a whole head within 10 s. Check it for stalls, such as CPU throttling.",
	failure.ClientGone:            "Nothing, unless it is frequent: then the client's own timeout is shorter than the backend's replies take.",
	failure.NoRoute:               "`outrigger explain` lists the routes. Add a rule that matches to the HTTPRoute or GRPCRoute, or a route to the xDS server.",
	failure.InvalidBackend:        "The status of the HTTPRoute or GRPCRoute, or `outrigger check`, says which reference could not be resolved.",
	failure.NoEndpoints:           "Check the Service's selector and its pods' readiness with `kubectl get endpointslices`, and its `internalTrafficPolicy`.",
	failure.UnknownAddress:        "The application holds the address of a pod or Service that is gone. Have it resolve the name again. If the address is not a pod's, list it in an EndpointSlice.",
	failure.ControllerUnreachable: "`outrigger status` says why the controller cannot be reached. Addresses that the sidecar already knows still work.",
	failure.NotReady:              "`outrigger status` says why the configuration has not arrived.",
	failure.Dropped:               "Look at `drop_overloads` in the xDS server's endpoint assignment.",
	failure.Overloaded:            "`outrigger_limit_hits_total` names the limit. Raise `max-in-flight` or `proxy-memory-limit`, or add backends.",
	failure.Timeout:               "Compare backends' latencies in `outrigger explain`. If all are slow, fix the backend or raise `timeout`.",
	failure.ConnectFailed:         "Check that the backend listens on the Service's target port, and that no NetworkPolicy blocks it.",
	failure.HandshakeFailed:       "Run `outrigger status` on the backend: its certificate may be expired, or of another root or identity.",
	failure.NoCertificate:         "`outrigger status` on this pod says why. Calls resume by themselves once a certificate arrives.",
	failure.MTLSRequired:          "Mesh the caller, or list the port in the receiver's `plaintext-ports`.",
	failure.NotAllowed:            "If the call is meant to work, add it to the receiver's `allow` or `allow-from`. `outrigger status` on the receiver says what did not match.",
	failure.RateLimited:           "Have the caller wait for as long as `Retry-After` says, or raise the receiver's `rate-limit`.",
	failure.Draining:              "No other backend could take the request. Run more replicas, or set the rollout's `maxUnavailable` to 0.",
	failure.NotListening:          "The application is starting, has crashed, or listens on another port or on loopback only. Give it a readiness probe.",
	failure.WrongPod:              "This pod's list of backends is out of date. Check the configuration's age in `outrigger status`.",
	failure.Busy:                  "Nothing: a busy backend hands the request back and another serves it. `hand-back: off` stops that.",
	failure.Refused:               "The backend is at its stream limit or closing its connections, and so were the others tried. Read its log.",
	failure.BackendReset:          "The application crashed or closed the connection mid-request. Read its log. `retry-on: reset` repeats idempotent requests.",
	failure.BadReply:              "Fix the backend. If the port does not carry HTTP, set its `appProtocol` to `tcp`.",
	failure.Shed:                  "The Service gets more calls than it can serve, and no other backend had room. Add replicas, or find what made the application slower.",
	failure.Internal:              "Report it as a bug, with the sidecar's log.",
}

// adviceByName is advice by the reason's name, as the API spells it.
var adviceByName = func() map[string]string {
	byName := make(map[string]string, len(advice))
	for reason, text := range advice {
		byName[reason.String()] = text
	}
	return byName
}()
