package dashboard

import (
	"fmt"
	"net"
	"os/exec"
	"runtime"

	"github.com/spf13/pflag"
)

// defaultPort is none that a forwarded admin port is likely to have.
const defaultPort = 15080

// Options says where the dashboard is served, and whether a browser is started.
type Options struct {
	port uint16
	open bool
}

// AddFlags adds --port and --open.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.Uint16Var(&o.port, "port", defaultPort, "serve the dashboard on this `PORT` of 127.0.0.1; 0 is any that is free")
	flags.BoolVar(&o.open, "open", true, "open the dashboard in the desktop's browser")
}

// Listen listens on loopback only, since the dashboard acts with its user's rights and asks for no password.
func (o *Options) Listen() (*net.TCPListener, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(o.port)})
	if err != nil {
		return nil, fmt.Errorf("%w; choose another port with --port", err)
	}
	return listener, nil
}

// URL returns the address of the dashboard's page.
func URL(listener net.Listener) string { return "http://" + listener.Addr().String() + "/" }

// Show starts a browser if the options ask for one. A machine may have none, and the caller prints the URL anyway.
func (o *Options) Show(listener net.Listener) {
	if !o.open {
		return
	}
	program := "xdg-open"
	switch runtime.GOOS {
	case "darwin":
		program = "open"
	case "windows":
		program = "explorer"
	}
	go func() { _ = exec.Command(program, URL(listener)).Run() }()
}
