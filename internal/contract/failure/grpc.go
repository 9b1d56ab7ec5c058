package failure

// GRPCStatuses is the number of status codes that gRPC defines.
const GRPCStatuses = len(grpcStatusNames)

var grpcStatusNames = [...]string{
	"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
	"PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED",
	"INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
}

const (
	grpcCancelled         = 1
	grpcUnknown           = 2
	grpcDeadlineExceeded  = 4
	grpcPermissionDenied  = 7
	grpcResourceExhausted = 8
	grpcUnimplemented     = 12
	grpcInternal          = 13
	grpcUnavailable       = 14
	grpcDataLoss          = 15
)

// KnownGRPCStatus maps a code that gRPC does not define to UNKNOWN, as its clients do. A negative code,
// which stands for no status, is returned as it is.
func KnownGRPCStatus(code int) int {
	if code >= GRPCStatuses {
		return grpcUnknown
	}
	return code
}

// GRPCStatusName returns the name of a gRPC status, which must not be negative.
func GRPCStatusName(code int) string { return grpcStatusNames[KnownGRPCStatus(code)] }

// IsGRPCServerFault reports whether a gRPC status blames the server, as a 5xx status does in HTTP.
func IsGRPCServerFault(code int) bool {
	switch KnownGRPCStatus(code) {
	case grpcUnknown, grpcDeadlineExceeded, grpcInternal, grpcUnavailable, grpcDataLoss:
		return true
	}
	return false
}
