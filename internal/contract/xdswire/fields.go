package xdswire

import (
	"math"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/outrigger-mesh/outrigger/internal/contract/mesh"
	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// metadataKey is our entry in filter_metadata.
const metadataKey = "outrigger"

// fields is one level of our metadata. Its setters leave zero values out, and its getters return them for
// what is absent.
type fields map[string]*structpb.Value

func fieldsOf(metadata *corev3.Metadata) (fields, bool) {
	ours, ok := metadata.GetFilterMetadata()[metadataKey]
	return ours.GetFields(), ok
}

func (f fields) metadata() *corev3.Metadata {
	return &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{metadataKey: {Fields: f}}}
}

func (f fields) setText(key, value string) {
	if value != "" {
		f[key] = structpb.NewStringValue(value)
	}
}

func (f fields) setTexts(key string, values []string) {
	list := &structpb.ListValue{}
	for _, value := range values {
		list.Values = append(list.Values, structpb.NewStringValue(value))
	}
	if len(values) != 0 {
		f[key] = structpb.NewListValue(list)
	}
}

func (f fields) setFlag(key string, value bool) {
	if value {
		f[key] = structpb.NewBoolValue(true)
	}
}

func (f fields) setCount(key string, value int) {
	if value != 0 {
		f[key] = structpb.NewNumberValue(float64(value))
	}
}

func (f fields) setNested(key string, value fields) {
	if len(value) != 0 {
		f[key] = structpb.NewStructValue(&structpb.Struct{Fields: value})
	}
}

// setAnnotations keeps empty values: an empty allow-from is not the same as none.
func (f fields) setAnnotations(key string, annotations policy.Annotations) {
	nested := make(fields, len(annotations))
	for name, value := range annotations {
		nested[name] = structpb.NewStringValue(value)
	}
	f.setNested(key, nested)
}

func (f fields) text(key string) string   { return f[key].GetStringValue() }
func (f fields) flag(key string) bool     { return f[key].GetBoolValue() }
func (f fields) nested(key string) fields { return f[key].GetStructValue().GetFields() }

func (f fields) texts(key string) []string {
	var texts []string
	for _, value := range f[key].GetListValue().GetValues() {
		texts = append(texts, value.GetStringValue())
	}
	return texts
}

// count reads whatever is not a plausible count as zero.
func (f fields) count(key string) int {
	if n := f[key].GetNumberValue(); n >= 0 && n <= math.MaxInt32 {
		return int(n)
	}
	return 0
}

func (f fields) annotations(key string) policy.Annotations {
	nested := f.nested(key)
	if len(nested) == 0 {
		return nil
	}
	annotations := make(policy.Annotations, len(nested))
	for name := range nested {
		annotations[name] = nested.text(name)
	}
	return annotations
}

var (
	kindNames     = map[mesh.Kind]string{mesh.Unowned: "unowned", mesh.Service: "service", mesh.Pod: "pod"}
	protocolNames = map[mesh.Protocol]string{mesh.HTTP: "http", mesh.TCP: "tcp"}
)

func named[T comparable](names map[T]string, name string) (value T, ok bool) {
	for candidate, candidateName := range names {
		if candidateName == name {
			return candidate, true
		}
	}
	return value, false
}
