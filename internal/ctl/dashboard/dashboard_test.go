package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/internal/ctl/meshmap"
)

// onePod is a mesh whose only pod, shop/web, answers everything with a page of its own and the request that it got.
type onePod struct{ maps, requests int }

func (p *onePod) Map(context.Context) (meshmap.Map, error) {
	p.maps++
	return meshmap.Map{Namespace: "shop"}, nil
}

func (p *onePod) AdminPort(_ context.Context, pod string) (http.RoundTripper, error) {
	if pod != "shop/web" {
		return nil, nil
	}
	return p, nil
}

func (p *onePod) RoundTrip(r *http.Request) (*http.Response, error) {
	p.requests++
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "text/html")
	w.Header().Set("Content-Security-Policy", "default-src *")
	w.Header().Set("Set-Cookie", "a=b")
	fmt.Fprintf(w, "<script>the pod's own</script> %s %d", r.URL, len(r.Header))
	return w.Result(), nil
}

func ask(mesh Mesh, method, url string, headers ...string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	New(mesh).ServeHTTP(reply, request)
	return reply
}

func TestOtherPagesAndHostsGetNothing(t *testing.T) {
	pod := new(onePod)
	for _, path := range []string{"/map", "/pods/shop/web/status", "/pods/shop/web/"} {
		for _, reply := range []*httptest.ResponseRecorder{
			ask(pod, "GET", "http://rebound.test"+path),
			ask(pod, "GET", "http://localhost"+path, "Sec-Fetch-Site", "cross-site"),
			ask(pod, "GET", "http://localhost"+path, "Origin", "http://localhost:8080"),
		} {
			if reply.Code != http.StatusForbidden {
				t.Errorf("%s: status %d", path, reply.Code)
			}
		}
	}
	if reply := ask(pod, "POST", "http://localhost/pods/shop/web/logging?level=debug"); reply.Code != http.StatusMethodNotAllowed {
		t.Errorf("a POST got status %d", reply.Code)
	}
	if reply := ask(pod, "GET", "http://localhost/pods/other/web/status"); reply.Code != http.StatusNotFound {
		t.Errorf("a pod beyond the map got status %d", reply.Code)
	}
	if pod.maps+pod.requests > 0 {
		t.Errorf("the mesh was asked: %+v", pod)
	}
	if reply := ask(pod, "GET", "http://localhost/map"); !strings.Contains(reply.Body.String(), `"namespace":"shop"`) {
		t.Errorf("the dashboard's own page got %s", reply.Body)
	}
}

func TestWhatAPodSendsIsOnlyEverData(t *testing.T) {
	pod := new(onePod)
	for _, path := range []string{"", "page/main.js"} {
		if reply := ask(pod, "GET", "http://localhost/pods/shop/web/"+path); reply.Code != http.StatusOK || pod.requests > 0 {
			t.Errorf("%q: status %d, after %d requests to the pod", path, reply.Code, pod.requests)
		}
	}
	reply := ask(pod, "GET", "http://localhost/pods/shop/web/explain?addr=a%2Fb", "Cookie", "secret")
	if want := "<script>the pod's own</script> http://localhost/explain?addr=a%2Fb 0"; reply.Body.String() != want {
		t.Errorf("got %s", reply.Body)
	}
	h := reply.Header()
	if !strings.HasPrefix(h.Get("Content-Type"), "text/plain") || h.Get("X-Content-Type-Options") != "nosniff" || h.Get("Set-Cookie") != "" ||
		!strings.HasPrefix(h.Get("Content-Security-Policy"), "default-src 'none'") {
		t.Errorf("got %v", h)
	}
}
