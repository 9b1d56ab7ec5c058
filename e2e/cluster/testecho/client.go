package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const callTimeout = 15 * time.Second

type reply struct {
	status int
	header map[string][]string
	body   string
}

// A sender makes one call. Its calls share a connection.
type sender func(context.Context) (reply, error)

// call makes the calls that the command line asks for, one at a time, and stops at the first that gets no reply.
func call() error {
	method := pflag.String("method", http.MethodGet, "the HTTP method")
	fields := pflag.StringArrayP("header", "H", nil, "a header, as NAME:VALUE")
	count := pflag.Int("count", 1, "how many calls to make")
	pflag.Parse()
	if pflag.NArg() != 1 {
		return errors.New("usage: client http://HOST/PATH | grpc://HOST:PORT [--method METHOD] [-H NAME:VALUE] [--count N]")
	}
	header := http.Header{}
	for _, field := range *fields {
		// Names keep their case, since some tests are about that.
		name, value, _ := strings.Cut(field, ":")
		header[name] = append(header[name], value)
	}

	send := httpSender(*method, pflag.Arg(0), header)
	if address, ok := strings.CutPrefix(pflag.Arg(0), "grpc://"); ok {
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		defer conn.Close()
		send = grpcSender(conn, header)
	}
	for n := range *count {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		r, err := send(ctx)
		cancel()
		if err != nil {
			return err
		}
		fmt.Println(r.format(n))
	}
	return nil
}

// format has no empty line, since the tests take that for the end of a reply.
func (r reply) format(n int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "[%d] StatusCode=%d\n", n, r.status)
	for line := range strings.Lines(headerLines("ResponseHeader", r.header)) {
		fmt.Fprintf(&text, "[%d] %s", n, line)
	}
	for line := range strings.Lines(r.body) {
		fmt.Fprintf(&text, "[%d body] %s\n", n, strings.TrimSuffix(line, "\n"))
	}
	return text.String()
}

func httpSender(method, url string, header http.Header) sender {
	return func(ctx context.Context) (reply, error) {
		request, err := http.NewRequestWithContext(ctx, method, url, nil)
		if err != nil {
			return reply{}, err
		}
		request.Header = header
		request.Host = header.Get("Host")
		// A transport, unlike a client, follows no redirect.
		response, err := http.DefaultTransport.RoundTrip(request)
		if err != nil {
			return reply{}, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return reply{response.StatusCode, response.Header, string(body)}, err
	}
}

func grpcSender(conn *grpc.ClientConn, header http.Header) sender {
	sent := metadata.MD{}
	for name, values := range header {
		sent.Append(name, values...)
	}
	return func(ctx context.Context) (reply, error) {
		var received metadata.MD
		var body wrapperspb.StringValue
		err := conn.Invoke(metadata.NewOutgoingContext(ctx, sent), echoMethod, new(emptypb.Empty), &body, grpc.Header(&received))
		// The tests expect a call that succeeded to be reported as 200.
		return reply{http.StatusOK, received, body.GetValue()}, err
	}
}
