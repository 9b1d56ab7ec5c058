// Package certrpc is the gRPC call by which a sidecar has its key certified:
//
//	package outrigger.identity.v1;
//	service Certificates { rpc Sign(SignRequest) returns (SignResponse); }
//	message SignRequest  { bytes csr = 1; }    // PKCS #10, DER
//	message SignResponse { bytes chain = 1; }  // DER certificates end to end, the leaf first
//
// On the wire both messages equal google.protobuf.BytesValue, so no generated code is needed until one grows a field.
package certrpc

import (
	"context"
	"crypto/x509"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	service    = "outrigger.identity.v1.Certificates"
	method     = "Sign"
	fullMethod = "/" + service + "/" + method
)

// Server answers the call. Its errors are gRPC statuses.
type Server interface {
	Sign(ctx context.Context, request []byte) ([]*x509.Certificate, error)
}

// Sign makes the call.
func Sign(ctx context.Context, conn grpc.ClientConnInterface, request []byte) ([]*x509.Certificate, error) {
	var reply wrapperspb.BytesValue
	if err := conn.Invoke(ctx, fullMethod, wrapperspb.Bytes(request), &reply); err != nil {
		return nil, err
	}
	return x509.ParseCertificates(reply.GetValue())
}

// Register serves the call with server.
func Register(registrar grpc.ServiceRegistrar, server Server) {
	answer := func(ctx context.Context, request any) (any, error) {
		chain, err := server.Sign(ctx, request.(*wrapperspb.BytesValue).GetValue())
		if err != nil {
			return nil, err
		}
		var reply wrapperspb.BytesValue
		for _, certificate := range chain {
			reply.Value = append(reply.Value, certificate.Raw...)
		}
		return &reply, nil
	}
	handler := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) { // grpc.MethodHandler sets the order.
		var request wrapperspb.BytesValue
		if err := decode(&request); err != nil {
			return nil, err
		}
		if intercept == nil {
			return answer(ctx, &request)
		}
		return intercept(ctx, &request, &grpc.UnaryServerInfo{Server: server, FullMethod: fullMethod}, answer)
	}
	registrar.RegisterService(&grpc.ServiceDesc{
		ServiceName: service,
		HandlerType: (*Server)(nil),
		Methods:     []grpc.MethodDesc{{MethodName: method, Handler: handler}},
	}, server)
}
