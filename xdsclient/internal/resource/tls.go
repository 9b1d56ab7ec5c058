package resource

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/xdsclient/internal/provider"
)

const rawBufferType = "envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer"

// upstreamTLS returns the values of mesh.Cluster's TLS and TLSKey.
func (d *Decoder) upstreamTLS(socket *corev3.TransportSocket) (func() (*tls.Config, error), string, error) {
	if socket == nil || typeName(socket.GetTypedConfig()) == rawBufferType {
		return nil, "", nil
	}
	var in tlsv3.UpstreamTlsContext
	if err := unpack(socket.GetTypedConfig(), &in); err != nil {
		return nil, "", err
	}
	common := in.GetCommonTlsContext()
	if err := cmp.Or(
		refuse(&in, "auto_host_sni"),
		refuse(common, "tls_certificates", "tls_certificate_sds_secret_configs", "tls_certificate_certificate_provider",
			"validation_context_sds_secret_config", "custom_tls_certificate_selector", "custom_handshaker"),
		refuse(common.GetCombinedValidationContext(), "validation_context_sds_secret_config"),
		refuse(common.GetTlsParams(), "cipher_suites", "ecdh_curves", "signature_algorithms", "compliance_policies"),
	); err != nil {
		return nil, "", err
	}
	client := provider.Client{ServerName: in.GetSni()}
	if err := cmp.Or(d.findIdentity(&client, common), d.findRoots(&client, &in), readVersions(&client, common.GetTlsParams())); err != nil {
		return nil, "", err
	}
	key := sha256.Sum256(socket.GetTypedConfig().GetValue())
	return client.Config, hex.EncodeToString(key[:8]), nil
}

func (d *Decoder) provider(instance string) (*provider.Provider, error) {
	found := d.Providers[instance]
	if found == nil {
		return nil, fmt.Errorf("the bootstrap file has no file_watcher certificate provider named %q", instance)
	}
	return found, nil
}

//nolint:staticcheck // istiod still sends the deprecated field.
func (d *Decoder) findIdentity(client *provider.Client, in *tlsv3.CommonTlsContext) (err error) {
	current, deprecated := in.GetTlsCertificateProviderInstance(), in.GetTlsCertificateCertificateProviderInstance()
	if current == nil && deprecated == nil {
		return nil
	}
	instance := cmp.Or(current.GetInstanceName(), deprecated.GetInstanceName())
	client.Identity, err = d.provider(instance)
	if err == nil && !client.Identity.HasIdentity() {
		return fmt.Errorf("certificate provider %q has no certificate_file", instance)
	}
	return err
}

//nolint:staticcheck // istiod still sends the deprecated fields.
func (d *Decoder) findRoots(client *provider.Client, in *tlsv3.UpstreamTlsContext) error {
	common := in.GetCommonTlsContext()
	combined := common.GetCombinedValidationContext()
	validation := cmp.Or(common.GetValidationContext(), combined.GetDefaultValidationContext())
	if err := refuse(validation, "trusted_ca", "verify_certificate_spki", "verify_certificate_hash", "crl",
		"require_signed_certificate_timestamp", "custom_validator_config", "max_verify_depth"); err != nil {
		return err
	}
	names, err := nameMatches(validation)
	switch {
	case err != nil:
		return fmt.Errorf("subject alternative names: %w", err)
	case in.GetAutoSniSanValidation() && in.GetSni() != "":
		client.Accept = func(leaf *x509.Certificate) error { return leaf.VerifyHostname(client.ServerName) }
	case len(names) != 0:
		client.Accept = names.accept
	}
	instance := cmp.Or(
		validation.GetCaCertificateProviderInstance().GetInstanceName(),
		combined.GetValidationContextCertificateProviderInstance().GetInstanceName(),
		common.GetValidationContextCertificateProviderInstance().GetInstanceName())
	if instance == "" {
		if validation.GetSystemRootCerts() == nil {
			return errors.New("want ca_certificate_provider_instance or system_root_certs, to verify the backend by")
		}
		return nil
	}
	client.Roots, err = d.provider(instance)
	if err == nil && !client.Roots.HasRoots() {
		return fmt.Errorf("certificate provider %q has no ca_certificate_file", instance)
	}
	return err
}

func readVersions(client *provider.Client, in *tlsv3.TlsParameters) error {
	least, most := in.GetTlsMinimumProtocolVersion(), in.GetTlsMaximumProtocolVersion()
	if least == tlsv3.TlsParameters_TLSv1_3 {
		client.MinVersion = tls.VersionTLS13
	}
	switch {
	case most == tlsv3.TlsParameters_TLS_AUTO || most == tlsv3.TlsParameters_TLSv1_3:
	case most == tlsv3.TlsParameters_TLSv1_2 && least <= most:
		client.MaxVersion = tls.VersionTLS12
	default:
		return errors.New("tls_params allows neither TLS 1.2 nor TLS 1.3")
	}
	return nil
}

// nameMatch is a condition on a certificate's names of one type, or of any if that is unspecified.
type nameMatch struct {
	of    tlsv3.SubjectAltNameMatcher_SanType
	value mesh.TextMatch
}

type nameMatchList []nameMatch

//nolint:staticcheck // gRPC's servers send only the deprecated field.
func nameMatches(in *tlsv3.CertificateValidationContext) (nameMatchList, error) {
	matchers := in.GetMatchTypedSubjectAltNames()
	if len(matchers) == 0 {
		for _, matcher := range in.GetMatchSubjectAltNames() {
			matchers = append(matchers, &tlsv3.SubjectAltNameMatcher{Matcher: matcher})
		}
	}
	var out nameMatchList
	for _, matcher := range matchers {
		value, err := stringMatch(matcher.GetMatcher())
		if err != nil {
			return nil, err
		}
		out = append(out, nameMatch{matcher.GetSanType(), value})
	}
	return out, nil
}

func (l nameMatchList) accept(leaf *x509.Certificate) error {
	var presented []string
	matched := false
	try := func(of tlsv3.SubjectAltNameMatcher_SanType, name string) {
		presented = append(presented, name)
		for i := range l {
			matched = matched || l[i].holds(of, name)
		}
	}
	for _, name := range leaf.DNSNames {
		try(tlsv3.SubjectAltNameMatcher_DNS, name)
	}
	for _, uri := range leaf.URIs {
		try(tlsv3.SubjectAltNameMatcher_URI, uri.String())
	}
	for _, ip := range leaf.IPAddresses {
		try(tlsv3.SubjectAltNameMatcher_IP_ADDRESS, ip.String())
	}
	for _, mailbox := range leaf.EmailAddresses {
		try(tlsv3.SubjectAltNameMatcher_EMAIL, mailbox)
	}
	if !matched {
		return fmt.Errorf("the backend's certificate is for %q, which the cluster does not accept", presented)
	}
	return nil
}

func (m *nameMatch) holds(of tlsv3.SubjectAltNameMatcher_SanType, name string) bool {
	if m.of != of && m.of != tlsv3.SubjectAltNameMatcher_SAN_TYPE_UNSPECIFIED {
		return false
	}
	if of == tlsv3.SubjectAltNameMatcher_DNS && m.value.Test == mesh.Exact {
		// A certificate's "*" stands for one label (RFC 6125 §6.4.3).
		_, parent, _ := strings.Cut(m.value.Text, ".")
		return strings.EqualFold(name, m.value.Text) || parent != "" && strings.EqualFold(name, "*."+parent)
	}
	return m.value.Holds(name)
}
