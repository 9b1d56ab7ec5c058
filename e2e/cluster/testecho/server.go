package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A pod's host name is the pod's name, by which the tests tell which backend answered.
type server struct{ hostname string }

// serve runs until one of its ports fails.
func serve() error {
	httpPorts := pflag.IntSlice("port", []int{8080}, "HTTP ports")
	grpcPorts := pflag.IntSlice("grpc", []int{7070}, "gRPC ports")
	tcpPorts := pflag.IntSlice("tcp", nil, "ports that send back what they receive")
	tlsPorts := pflag.IntSlice("tls", nil, "those of the HTTP ports that use TLS")
	certificate := pflag.String("crt", "", "the certificate's file, for TLS")
	key := pflag.String("key", "", "its key's file")
	pflag.Parse()

	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	s := server{hostname}
	failed := make(chan error)
	start := func(port int, serve func(net.Listener) error) {
		listener, err := net.Listen("tcp", fmt.Sprint(":", port))
		if err == nil {
			err = serve(listener)
		}
		failed <- err
	}
	for _, port := range *httpPorts {
		go start(port, func(listener net.Listener) error {
			if slices.Contains(*tlsPorts, port) {
				return http.ServeTLS(listener, s, *certificate, *key)
			}
			return http.Serve(listener, s)
		})
	}
	for _, port := range *grpcPorts {
		go start(port, grpc.NewServer(grpc.UnknownServiceHandler(s.serveGRPC)).Serve)
	}
	for _, port := range *tcpPorts {
		go start(port, serveTCP)
	}
	return <-failed
}

func (s server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "Hostname=%s\nHost=%s\nURL=%s\nMethod=%s\nProto=%s\n", s.hostname, r.Host, r.RequestURI, r.Method, r.Proto)
	fmt.Fprint(w, headerLines("RequestHeader", r.Header))
}

func (s server) serveGRPC(_ any, stream grpc.ServerStream) error {
	if err := stream.RecvMsg(new(emptypb.Empty)); err != nil {
		return err
	}
	header, _ := metadata.FromIncomingContext(stream.Context())
	return stream.SendMsg(wrapperspb.String("Hostname=" + s.hostname + "\n" + headerLines("RequestHeader", header)))
}

func serveTCP(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn) // The caller sees a failure for itself.
		}()
	}
}
