package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/outrigger-mesh/outrigger/e2e/cluster/testapi"
)

const (
	requestIDField = "request-id"
	clientIDField  = "outrigger-client-id"
)

type server struct {
	grpc_testing.UnimplementedTestServiceServer

	pod    string
	work   time.Duration
	ledger *os.File
	// next is an address that is called for each HTTP request, and failing makes each fail.
	next    string
	failing bool
}

func newServer(work time.Duration) (*server, error) {
	pod, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	ledger, err := os.OpenFile(filepath.Join(testapi.LedgerFolder, pod), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	return &server{pod: pod, work: work, ledger: ledger}, err
}

// start serves every port. The control port opens last, so a readiness probe of it covers the others.
func (s *server) start(broken chan<- error) {
	rpc := grpc.NewServer()
	grpc_testing.RegisterTestServiceServer(rpc, s)
	checks := health.NewServer()
	checks.SetServingStatus("broken", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(rpc, checks)

	other := &server{pod: s.pod + testapi.OtherPortSuffix, work: s.work, ledger: s.ledger}
	web := http.NewServeMux()
	web.HandleFunc("/", s.answer)
	web.HandleFunc("/broken", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })

	for _, port := range []struct {
		number int
		serve  func(net.Listener) error
	}{
		{testapi.GRPCPort, rpc.Serve},
		{testapi.HTTPPort, func(l net.Listener) error { return http.Serve(l, web) }},
		{testapi.OtherHTTPPort, func(l net.Listener) error { return http.Serve(l, http.HandlerFunc(other.answer)) }},
		{testapi.HTTPSPort, func(l net.Listener) error {
			(&httptest.Server{Listener: l, Config: &http.Server{Handler: web}}).StartTLS()
			select {}
		}},
		{testapi.ControlPort, func(l net.Listener) error { return http.Serve(l, new(control).routes()) }},
	} {
		listener, err := net.Listen("tcp", fmt.Sprintf(":%d", port.number))
		if err != nil {
			broken <- err
			return
		}
		go func() { broken <- port.serve(listener) }()
	}
}

// process writes the request's ID to the ledger first, so it is there even if the program dies before it replies.
func (s *server) process(requestID, clientID, remote string) ([]byte, error) {
	if requestID != "" {
		if _, err := s.ledger.WriteString(requestID + "\n"); err != nil {
			return nil, err
		}
	}
	time.Sleep(s.work)
	source, _, err := net.SplitHostPort(remote)
	if err != nil {
		return nil, err
	}
	return json.Marshal(testapi.Reply{Pod: s.pod, ClientID: clientID, Source: source})
}

// answer takes the request's ID from a field or, for hooks and probes, from ?id=.
func (s *server) answer(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	extra, _ := time.ParseDuration(r.URL.Query().Get("work"))
	time.Sleep(extra)
	if s.failing {
		http.Error(w, "failing as asked", http.StatusInternalServerError)
		return
	}
	if s.next != "" {
		if err := callOnce(s.next); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
	}
	reply, err := s.process(r.Header.Get(requestIDField)+r.URL.Query().Get("id"), r.Header.Get(clientIDField), r.RemoteAddr)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = w.Write(reply)
}

func (s *server) UnaryCall(ctx context.Context, _ *grpc_testing.SimpleRequest) (*grpc_testing.SimpleResponse, error) {
	field := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") }
	caller, _ := peer.FromContext(ctx) // a server's context always has one
	reply, err := s.process(field(requestIDField), field(clientIDField), caller.Addr.String())
	return &grpc_testing.SimpleResponse{Payload: &grpc_testing.Payload{Body: reply}}, err
}
