package admin

import (
	"embed"
	"net/http"
)

//go:embed page
var page embed.FS

// addPage serves the page, which holds no data of its own: it reads the JSON routes.
func addPage(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/index.html") })
	mux.Handle("GET /page/{file}", http.FileServerFS(page))
}
