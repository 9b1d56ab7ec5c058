package incluster

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/outrigger-mesh/outrigger/internal/identity/token"
)

type reviewTest struct {
	*TokenReviewer
	clock time.Time
	// verdict is nil while the API server is down.
	verdict atomic.Pointer[authenticationv1.TokenReviewStatus]
	asked   atomic.Int32
}

func podVerdict() *authenticationv1.TokenReviewStatus {
	return &authenticationv1.TokenReviewStatus{Authenticated: true, Audiences: []string{token.Audience}, User: authenticationv1.UserInfo{
		Username: "system:serviceaccount:shop:web",
		Extra:    map[string]authenticationv1.ExtraValue{podNameExtra: {"web-0"}, podUIDExtra: {"1234"}},
	}}
}

func newReviewTest(t *testing.T) *reviewTest {
	r := &reviewTest{clock: time.Now()}
	r.verdict.Store(podVerdict())
	r.TokenReviewer = NewTokenReviewer(simulatedAPI(t, map[string]http.HandlerFunc{
		"POST /apis/authentication.k8s.io/v1/tokenreviews": func(w http.ResponseWriter, request *http.Request) {
			r.asked.Add(1)
			var review authenticationv1.TokenReview
			json.NewDecoder(request.Body).Decode(&review)
			if !slices.Equal(review.Spec.Audiences, []string{token.Audience}) {
				t.Errorf("asked about the audiences %v", review.Spec.Audiences)
			}
			if verdict := r.verdict.Load(); verdict == nil {
				fail(w, apierrors.NewServiceUnavailable("restarting"))
			} else {
				review.Status = *verdict
				json.NewEncoder(w).Encode(review)
			}
		},
	}))
	r.now = func() time.Time { return r.clock }
	return r
}

func (r *reviewTest) token(audience string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256"}`)) + "." + encode(fmt.Appendf(nil, `{"aud":[%q],"exp":%d}`, audience, r.clock.Add(time.Hour).Unix())) + ".c2ln"
}

func TestAnAcceptedTokenOutlastsTheAPIServerButNotItsOwnExpiry(t *testing.T) {
	r := newReviewTest(t)
	bearer := r.token(token.Audience)
	accepted := func(when string, wantAsked int32) {
		t.Helper()
		got, err := r.Verify(t.Context(), bearer)
		if err != nil || got != (token.Claims{Namespace: "shop", Account: "web", Pod: "web-0", UID: "1234"}) || r.asked.Load() != wantAsked {
			t.Fatalf("%s: got %+v, %v after %d reviews", when, got, err, r.asked.Load())
		}
	}
	undecided := func(when, bearer string) {
		t.Helper()
		if _, err := r.Verify(t.Context(), bearer); err == nil || errors.Is(err, token.ErrInvalid) {
			t.Errorf("%s: got %v", when, err)
		}
	}
	accepted("at first", 1)
	accepted("at once again", 1)
	r.verdict.Store(nil)
	r.clock = r.clock.Add(59 * time.Minute)
	accepted("with the API server down", 2)
	undecided("a new token", r.token(token.Audience))
	r.clock = r.clock.Add(2 * time.Minute)
	undecided("after expiry", bearer)
}

func TestADeletedPodsTokenIsForgotten(t *testing.T) {
	r := newReviewTest(t)
	bearer := r.token(token.Audience)
	must(r.Verify(t.Context(), bearer))
	r.verdict.Store(&authenticationv1.TokenReviewStatus{Error: `pods "web-0" not found`})
	r.clock = r.clock.Add(reviewFreshness)
	if _, err := r.Verify(t.Context(), bearer); !errors.Is(err, token.ErrInvalid) {
		t.Errorf("got %v", err)
	}
	r.verdict.Store(nil)
	if _, err := r.Verify(t.Context(), bearer); err == nil {
		t.Error("accepted again with the API server down")
	}
}

func TestExpiredReviewsAreDropped(t *testing.T) {
	r := newReviewTest(t)
	for range 3 {
		must(r.Verify(t.Context(), r.token(token.Audience)))
		r.clock = r.clock.Add(2 * time.Hour)
	}
	if len(r.accepted) != 1 {
		t.Errorf("%d reviews are remembered", len(r.accepted))
	}
}

func TestOnlyAPodsTokenForOurAudienceIsValid(t *testing.T) {
	r := newReviewTest(t)
	for _, bearer := range []string{"", "hello", r.token("https://kubernetes.default.svc")} {
		if _, err := r.Verify(t.Context(), bearer); !errors.Is(err, token.ErrInvalid) || r.asked.Load() > 0 {
			t.Errorf("%q: got %v after %d reviews", bearer, err, r.asked.Load())
		}
	}
	for name, change := range map[string]func(*authenticationv1.TokenReviewStatus){
		"not authenticated":      func(s *authenticationv1.TokenReviewStatus) { s.Authenticated = false },
		"audience not confirmed": func(s *authenticationv1.TokenReviewStatus) { s.Audiences = nil },
		"a user":                 func(s *authenticationv1.TokenReviewStatus) { s.User.Username = "shop:web" },
		"bound to no pod":        func(s *authenticationv1.TokenReviewStatus) { delete(s.User.Extra, podUIDExtra) },
	} {
		verdict := podVerdict()
		change(verdict)
		r.verdict.Store(verdict)
		if _, err := r.Verify(t.Context(), r.token(token.Audience)); !errors.Is(err, token.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
