// Package dashboard serves a map of the mesh as a live graph, and each pod's own page.
package dashboard

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/outrigger-mesh/outrigger/internal/contract/api"
	"github.com/outrigger-mesh/outrigger/internal/ctl/meshmap"
	"github.com/outrigger-mesh/outrigger/internal/process/localweb"
	"github.com/outrigger-mesh/outrigger/internal/process/printable"
	adminpage "github.com/outrigger-mesh/outrigger/internal/sidecar/admin/page"
)

const (
	// mapLifetime lets several open pages share one round of questions to the sidecars.
	mapLifetime = time.Second
	headTimeout = 10 * time.Second
)

//go:embed graph
var files embed.FS

// Mesh is the sidecars that a dashboard shows.
type Mesh interface {
	Map(context.Context) (meshmap.Map, error)
	// AdminPort returns the way to the admin port of a pod, which is "namespace/name", or nil if there is no such pod.
	AdminPort(ctx context.Context, pod string) (http.RoundTripper, error)
}

// Serve serves the dashboard until ctx ends. The sidecars are asked only while a page is open.
func Serve(ctx context.Context, listener net.Listener, mesh Mesh) error {
	server := &http.Server{Handler: New(mesh), ReadHeaderTimeout: headTimeout, BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type server struct {
	mesh Mesh

	// mu is held while a map is made.
	mu     sync.Mutex
	latest meshmap.Map
	madeAt time.Time
}

// New returns the dashboard's handler.
func New(mesh Mesh) http.Handler {
	s := &server{mesh: mesh}
	// The graph borrows the admin page's styles and helpers, under /page/.
	adminPage := http.NewServeMux()
	adminpage.Add(adminPage)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, files, "graph/index.html") })
	mux.Handle("GET /graph/{file}", http.FileServerFS(files))
	mux.Handle("GET /page/{file}", adminPage)
	mux.HandleFunc("GET /map", s.serveMap)

	podPage := func(w http.ResponseWriter, r *http.Request) {
		http.StripPrefix("/pods/"+podOf(r), adminPage).ServeHTTP(w, r)
	}
	mux.HandleFunc("GET /pods/{namespace}/{name}/{$}", podPage)
	mux.HandleFunc("GET /pods/{namespace}/{name}/page/{file}", podPage)
	mux.HandleFunc("GET /pods/{namespace}/{name}/{route...}", s.relay)
	return localweb.Guard(mux, refuse)
}

func (s *server) serveMap(w http.ResponseWriter, r *http.Request) {
	m, err := s.currentMap(r.Context())
	if err != nil {
		refuse(w, http.StatusBadGateway, err)
		return
	}
	reply(w, http.StatusOK, m)
}

func (s *server) currentMap(ctx context.Context) (meshmap.Map, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.madeAt) >= mapLifetime {
		m, err := s.mesh.Map(ctx)
		if err != nil {
			return meshmap.Map{}, err
		}
		s.latest, s.madeAt = m, time.Now()
	}
	return s.latest, nil
}

func reply[T any](w http.ResponseWriter, status int, value T) {
	body, err := json.Marshal(value)
	if err != nil {
		refuse(w, http.StatusInternalServerError, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(printable.JSON(body), '\n'))
}

func refuse(w http.ResponseWriter, status int, err error) {
	reply(w, status, api.Problem{Error: err.Error()})
}
