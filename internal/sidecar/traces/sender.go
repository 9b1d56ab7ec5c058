package traces

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

const (
	// exportTimeout is OTLP's default.
	exportTimeout    = 10 * time.Second
	maxResponseBytes = 64 << 10
	maxRetryAfter    = 30 * time.Second
	// idleTimeout lets the data path forget a receiver that is no longer used.
	idleTimeout = 30 * time.Second
	// unsampled keeps the sidecars on the way from tracing an export, whose spans would need another.
	unsampled = "00-00000000000000000000000000000001-0000000000000001-00"
)

// Dial connects to a HOST:PORT.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// sender posts to one endpoint at a time.
type sender struct {
	dial     Dial
	endpoint string
	// transport is nil until the first batch.
	transport *http.Transport
}

// retryable is a failure that may pass.
type retryable struct {
	error
	// after is how long the receiver asked to be left alone.
	after time.Duration
}

func isRetryable(err error) bool {
	_, ok := errors.AsType[retryable](err)
	return ok
}

func retryAfter(err error) time.Duration {
	r, _ := errors.AsType[retryable](err)
	return r.after
}

func (s *sender) close() {
	if s.transport != nil {
		s.transport.CloseIdleConnections()
	}
}

func (s *sender) use(endpoint string) {
	if endpoint == s.endpoint {
		return
	}
	s.close()
	s.endpoint, s.transport = endpoint, &http.Transport{DialContext: s.dial, DisableCompression: true, IdleConnTimeout: idleTimeout}
	if strings.HasPrefix(endpoint, "https:") {
		s.transport.TLSClientConfig = &tls.Config{RootCAs: roots()}
	}
}

// roots adds the public authorities to the system's, since the sidecar's image has none.
func roots() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for root := range bundle.Roots() {
		if certificate, err := x509.ParseCertificate(root.Certificate); err == nil {
			pool.AddCertWithConstraint(certificate, root.Constraint)
		}
	}
	return pool
}

// post returns the body of a successful response. It follows no redirect.
func (s *sender) post(ctx context.Context, endpoint string, body []byte) ([]byte, error) {
	s.use(endpoint)
	ctx, cancel := context.WithTimeout(ctx, exportTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/x-protobuf"}, "User-Agent": {"outrigger"}, "Traceparent": {unsampled}}
	response, err := s.transport.RoundTrip(request)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, retryable{error: fmt.Errorf("no answer within %v", exportTimeout)}
	} else if err != nil {
		return nil, retryable{error: err}
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes)) // The status has said what matters.
	if response.StatusCode/100 == 2 {
		return content, nil
	}
	return nil, refusal(response)
}

func refusal(response *http.Response) error {
	err := fmt.Errorf("the answer was %d", response.StatusCode)
	if reason := response.Header.Get(message.ErrorField); reason != "" {
		err = fmt.Errorf("%w (%s)", err, reason)
	}
	switch response.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		return retryable{err, min(time.Duration(seconds)*time.Second, maxRetryAfter)}
	}
	return err
}
