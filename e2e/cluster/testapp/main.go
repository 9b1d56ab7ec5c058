// Testapp is the application in the cluster tests' pods. It knows nothing of the mesh.
//
//	testapp                       wait, as a pod's sandbox does
//	testapp serve [flags]         serve HTTP, HTTPS, gRPC and the control port; exit the moment SIGTERM arrives
//	testapp call [flags] ADDRESS  make one request, with no retry, and exit 1 if it fails
//	testapp api                   complete a verified TLS handshake with the API server
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/outrigger-mesh/outrigger/e2e/cluster/testapi"
)

func main() {
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	var err error
	switch {
	case len(os.Args) == 1:
		<-terminated.Done()
	case os.Args[1] == "serve":
		err = serve(terminated, os.Args[2:])
	case os.Args[1] == "call":
		err = call(os.Args[2:])
	case os.Args[1] == "api":
		err = greetAPIServer()
	default:
		err = fmt.Errorf("unknown command %q", os.Args[1])
	}
	if err != nil {
		fmt.Println("testapp:", err)
		os.Exit(1)
	}
}

func serve(terminated context.Context, args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	work := flags.Duration("work", 0, "how long a request takes")
	linger := flags.Duration("linger", 0, "after SIGTERM, go on for this long, calling -linger-address each second on a new connection")
	lingerAddress := flags.String("linger-address", "", "the address for -linger")
	next := flags.String("next", "", "call this address before answering over HTTP, and answer 502 if that fails")
	brokenPod := flags.String("broken-pod", "", "answer 500 over HTTP in the pod with this name")
	_ = flags.Parse(args)

	app, err := newServer(*work)
	if err != nil {
		return err
	}
	app.next, app.failing = *next, *brokenPod == app.pod
	// Nothing waits for the servers: dying with requests open is this program's purpose.
	broken := make(chan error, 1)
	app.start(broken)
	select {
	case err := <-broken:
		return err
	case <-terminated.Done():
	}
	for end := time.Now().Add(*linger); *linger > 0; time.Sleep(time.Second) {
		late := time.Now().After(end)
		if err := callOnce(*lingerAddress); err != nil || late {
			return err
		}
	}
	return nil
}

func call(args []string) error {
	flags := flag.NewFlagSet("call", flag.ExitOnError)
	halfClose := flags.String("half-close", "", "first leave a half-closed connection open to this address")
	fail := flags.Bool("fail", false, "exit 1 even though the request succeeds")
	_ = flags.Parse(args)

	if *halfClose != "" {
		conn, err := net.DialTimeout("tcp", *halfClose, callTimeout)
		if err != nil {
			return err
		}
		defer conn.Close()
		// The peer's answer to the FIN shows that the connection is half-closed from end to end.
		_, wrote := conn.Write([]byte("\x00not HTTP"))
		closed := conn.(*net.TCPConn).CloseWrite()
		_, read := conn.Read(make([]byte, 1))
		if err := errors.Join(wrote, closed, read); err != nil {
			return err
		}
	}
	if err := callOnce(flags.Arg(0)); err != nil {
		return err
	}
	if *fail {
		return errors.New("failing as asked")
	}
	return nil
}

func callOnce(address string) error {
	caller := &httpCaller{calls: testapi.Calls{Kind: testapi.GET, Address: address}}
	defer caller.hangUp()
	reply, err := caller.call("")
	if err == nil {
		fmt.Printf("%+v\n", reply)
	}
	return err
}

func greetAPIServer() error {
	root, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/ca.crt")
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: callTimeout}, "tcp", "kubernetes.default.svc:443", &tls.Config{RootCAs: roots})
	if err != nil {
		return err
	}
	return conn.Close()
}
