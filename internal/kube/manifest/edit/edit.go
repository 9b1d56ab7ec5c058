// Package edit applies JSON patches to the objects of a YAML or JSON file by editing its text. All that a
// patch does not name stays byte for byte: comments, order, quoting, indentation, line ends and encoding.
//
// A patch is applied to a tree that has the object's aliases expanded. The written nodes are then compared
// with that tree, and each difference becomes one edit. Last, the result is read again and must equal the tree.
package edit

import (
	"bytes"
	"errors"
	"slices"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/outrigger-mesh/outrigger/internal/kube/jsonpatch"
	"github.com/outrigger-mesh/outrigger/internal/kube/manifest"
)

// Apply returns data with each of its objects, as manifest.Parse returned them, changed by the patch of the same index.
func Apply(data []byte, objects []manifest.Object, patches []jsonpatch.Patch) ([]byte, error) {
	if !slices.ContainsFunc(patches, func(p jsonpatch.Patch) bool { return len(p) > 0 }) {
		return data, nil
	}
	charset := charsetOf(data)
	decoded, err := charset.NewDecoder().Bytes(data)
	if err != nil {
		return nil, err
	}

	e := editor{text: newText(decoded), anchors: map[*yaml.Node]*tree{}}
	wanted := make([]*tree, len(objects))
	for i, object := range objects {
		wanted[i] = expand(object.Node)
		for _, operation := range patches[i] {
			if err := wanted[i].apply(operation); err != nil {
				return nil, object.Errorf(operation.Path, "%w", err)
			}
		}
		e.layout = layoutOf(e.text, object.Node)
		e.reconcile(object.Node, wanted[i], place{})
	}
	result, err := charset.NewEncoder().Bytes(e.result())
	if err != nil {
		return nil, err
	}
	if wrong := firstMismatch(result, objects, wanted); wrong >= 0 {
		return nil, objects[wrong].Errorf(nil, "%w", errLayout)
	}
	return result, nil
}

var errLayout = errors.New("this cannot be edited safely as it is laid out; write it in ordinary block style, or leave it to the webhook")

// firstMismatch returns the index of the first object that does not read back as wanted, or -1.
func firstMismatch(result []byte, objects []manifest.Object, wanted []*tree) int {
	again, err := manifest.Parse(objects[0].File, result)
	if err != nil || len(again) != len(wanted) {
		return 0
	}
	for i, object := range again {
		if !expand(object.Node).equal(wanted[i]) {
			return i
		}
	}
	return -1
}

// charsetOf returns an encoding that takes a byte order mark off, and puts it back, if data has one.
func charsetOf(data []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(data, []byte{0xEF, 0xBB, 0xBF}):
		return unicode.UTF8BOM
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return encoding.Nop
}
