// Package page is the admin port's web page. It holds no data of its own: it reads the JSON routes beside it.
// The dashboard serves it too, so that no script ever comes from a pod.
package page

import (
	"embed"
	"net/http"
)

//go:embed *.html *.css *.js *.svg
var files embed.FS

// Add serves the page at / and its files under /page/.
func Add(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, files, "index.html") })
	mux.Handle("GET /page/{file}", http.StripPrefix("/page", http.FileServerFS(files)))
}
