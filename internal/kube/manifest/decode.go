package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/outrigger-mesh/outrigger/internal/contract/policy"
)

// pointZero matches a whole number as generators write a computed one, such as 90.0. kubectl takes those too.
var pointZero = regexp.MustCompile(`^(-?(?:0|[1-9][0-9]*))\.0*$`)

// Decode fills the struct that into points to, by its JSON tags, as the Kubernetes types have them. Unknown
// fields are ignored. Where a string is wanted any scalar is taken as it was typed, so `window: 4` needs no
// quotes. The error, if any, is an *Error at the offending value.
func (o Object) Decode(into any) error {
	return o.decode(o.Node, reflect.ValueOf(into).Elem(), o.Kind)
}

// DecodeStrictly is Decode for the value under one of the object's keys. It refuses a field that is unknown, or that
// appears twice.
func (o Object) DecodeStrictly(key string, into any) error {
	node := child(o.Node, key)
	if node == nil {
		return nil
	}
	o.strict = true
	return o.decode(node, reflect.ValueOf(into).Elem(), key)
}

// decode names the value in errors as field.
func (o Object) decode(node *yaml.Node, into reflect.Value, field string) error {
	if isNull(node) {
		into.SetZero()
		return nil
	}
	if _, custom := into.Addr().Interface().(json.Unmarshaler); custom {
		return o.decodeAsJSON(node, into, field)
	}
	switch into.Kind() {
	case reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return o.decode(node, into.Elem(), field)
	case reflect.Struct:
		return o.decodeStruct(node, into, field)
	case reflect.Map:
		return o.decodeMap(node, into, field)
	case reflect.Slice:
		return o.decodeSlice(node, into, field)
	case reflect.String:
		if node.Kind != yaml.ScalarNode {
			return o.mismatch(node, field, "a string")
		}
		into.SetString(node.Value)
	case reflect.Bool:
		var value bool
		if node.Decode(&value) != nil {
			return o.mismatch(node, field, "true or false")
		}
		into.SetBool(value)
	case reflect.Int, reflect.Int32, reflect.Int64:
		value, err := strconv.ParseInt(pointZero.ReplaceAllString(node.Value, "$1"), 0, into.Type().Bits())
		if err != nil {
			return o.mismatch(node, field, "a whole number")
		}
		into.SetInt(value)
	default:
		return o.decodeAsJSON(node, into, field)
	}
	return nil
}

func (o Object) mismatch(node *yaml.Node, field, want string) error {
	return &Error{o.File, node.Line, fmt.Errorf("%s must be %s, not %s", field, want, describe(node))}
}

func (o Object) decodeStruct(node *yaml.Node, into reflect.Value, field string) error {
	if node.Kind != yaml.MappingNode {
		return o.mismatch(node, field, "a mapping")
	}
	into.SetZero()
	indices := fieldIndices(into.Type())
	if o.strict {
		if err := o.checkFields(node, indices, field); err != nil {
			return err
		}
	}
	for key, value := range entries(node) {
		if index, known := indices[key.Value]; known {
			if err := o.decode(value, into.FieldByIndex(index), key.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o Object) checkFields(node *yaml.Node, known map[string][]int, field string) error {
	if keys := repeatedKeys(node); len(keys) > 0 {
		return &Error{o.File, keys[0].Line, fmt.Errorf("%q appears twice in %s; is a dash missing before an item?", keys[0].Value, field)}
	}
	for key := range entries(node) {
		if known[key.Value] != nil {
			continue
		}
		names := slices.Sorted(maps.Keys(known))
		advice := "its fields are " + strings.Join(names, ", ")
		if meant, ok := policy.Nearest(key.Value, names); ok {
			advice = fmt.Sprintf("did you mean %s?", meant)
		}
		return &Error{o.File, key.Line, fmt.Errorf("%s has no field %.40q: %s", field, key.Value, advice)}
	}
	return nil
}

func (o Object) decodeMap(node *yaml.Node, into reflect.Value, field string) error {
	if node.Kind != yaml.MappingNode {
		return o.mismatch(node, field, "a mapping")
	}
	into.Set(reflect.MakeMap(into.Type()))
	for key, value := range entries(node) {
		element := reflect.New(into.Type().Elem()).Elem()
		if err := o.decode(value, element, key.Value); err != nil {
			return err
		}
		into.SetMapIndex(reflect.ValueOf(key.Value).Convert(into.Type().Key()), element)
	}
	return nil
}

func (o Object) decodeSlice(node *yaml.Node, into reflect.Value, field string) error {
	if into.Type().Elem().Kind() == reflect.Uint8 {
		return o.decodeAsJSON(node, into, field)
	}
	if node.Kind != yaml.SequenceNode {
		return o.mismatch(node, field, "a list")
	}
	into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		if err := o.decode(resolve(item), into.Index(i), "an item of "+field); err != nil {
			return err
		}
	}
	return nil
}

func (o Object) decodeAsJSON(node *yaml.Node, into reflect.Value, field string) error {
	var plain any
	err := node.Decode(&plain)
	var text []byte
	if err == nil {
		text, err = json.Marshal(plain)
	}
	if err == nil {
		err = json.Unmarshal(text, into.Addr().Interface())
	}
	if err != nil {
		return &Error{o.File, node.Line, fmt.Errorf("%s: %w", field, err)}
	}
	return nil
}

// knownFields holds the results of fieldIndices by reflect.Type.
var knownFields sync.Map

// fieldIndices maps a struct's JSON names to its fields, those of embedded structs included.
func fieldIndices(structType reflect.Type) map[string][]int {
	cached, _ := knownFields.Load(structType)
	if indices, ok := cached.(map[string][]int); ok {
		return indices
	}
	indices, own := map[string][]int{}, map[string][]int{}
	for i := range structType.NumField() {
		field := structType.Field(i)
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct:
			for inner, index := range fieldIndices(field.Type) {
				indices[inner] = append([]int{i}, index...)
			}
		case name != "" && name != "-" && field.IsExported():
			own[name] = []int{i}
		}
	}
	maps.Copy(indices, own)
	knownFields.Store(structType, indices)
	return indices
}
