package xdswire

import (
	"fmt"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// typedKey is our entry in typed_filter_metadata. It differs from metadataKey because Envoy lets a typed
// entry hide the untyped one of the same name.
const typedKey = "outrigger.dev"

// withTyped adds a message of package metadatapb to metadata, and returns metadata. An empty message is left out.
func withTyped(metadata *corev3.Metadata, message proto.Message) *corev3.Metadata {
	if proto.Size(message) == 0 {
		return metadata
	}
	// Versions are hashes of the bytes, so equal messages must give equal bytes. Marshalling fails only
	// for text that is not UTF-8, and Kubernetes stores none.
	packed := &anypb.Any{}
	if err := anypb.MarshalFrom(packed, message, proto.MarshalOptions{Deterministic: true}); err == nil {
		metadata.TypedFilterMetadata = map[string]*anypb.Any{typedKey: packed}
	}
	return metadata
}

// readTyped is the inverse of withTyped. It leaves message empty if metadata holds none.
func readTyped(metadata *corev3.Metadata, message proto.Message) error {
	packed, ok := metadata.GetTypedFilterMetadata()[typedKey]
	if !ok {
		return nil
	}
	if err := packed.UnmarshalTo(message); err != nil {
		return fmt.Errorf("the metadata %s: %w", typedKey, err)
	}
	return nil
}
