package testapp

import "net/http"

// AfterCalling returns a handler that requests each URL in turn, and then answers as ServeHTTP does.
// If one of those calls fails, it answers 502.
func (a *App) AfterCalling(client *http.Client, urls ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, url := range urls {
			if _, err := Get(r.Context(), client, url); err != nil {
				http.Error(w, err.Error(), http.StatusBadGateway)
				return
			}
		}
		a.ServeHTTP(w, r)
	}
}
