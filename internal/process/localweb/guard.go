// Package localweb protects what is served, without authentication, on the loopback of a machine that runs a browser.
package localweb

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Guard keeps other web pages out, since every page open in the operator's browser can send requests to their
// loopback. It also keeps next's own pages from loading anything from elsewhere. refuse writes an error reply.
func Guard(next http.Handler, refuse func(w http.ResponseWriter, status int, err error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		if err := checkOrigin(r); err != nil {
			refuse(w, http.StatusForbidden, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

var errOtherPage = errors.New("this port does not answer requests made by other web pages")

func checkOrigin(r *http.Request) error {
	// A page whose DNS name has been pointed at 127.0.0.1 is same-origin; only Host gives it away.
	if !isLoopbackHost(r.Host) {
		return fmt.Errorf("this port answers only to localhost or a loopback address, not to Host %.80q", r.Host)
	}
	if isLinkToPage(r) {
		return nil
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "", "none", "same-origin":
	default:
		return errOtherPage
	}
	// Referer covers the GETs of browsers that predate Sec-Fetch-Site.
	for _, name := range []string{"Origin", "Referer"} {
		if value := r.Header.Get(name); value != "" {
			if from, err := url.Parse(value); err != nil || from.Host != r.Host {
				return errOtherPage
			}
		}
	}
	return nil
}

func isLoopbackHost(authority string) bool {
	host := (&url.URL{Host: authority}).Hostname()
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// isLinkToPage lets a runbook link to the page. The page holds no data and opens in a window of its own.
func isLinkToPage(r *http.Request) bool {
	return r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document"
}
