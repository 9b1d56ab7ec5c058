package policy

import (
	"fmt"
	"slices"
	"strings"
)

// resolve finds the effective value of each of a group's annotations.
func resolve(group Group, layers []Layer) (values, []Setting) {
	var v values
	var settings []Setting
	for _, d := range table {
		if d.Group == group {
			settings = append(settings, d.resolve(&v, layers))
		}
	}
	return v, settings
}

func (d Definition) resolve(into *values, layers []Layer) Setting {
	setting := Setting{Name: d.Name, Value: d.Default, Source: FromDefault}
	key := d.Key()
	binding, canOverride := overridable[d.Name]
	for _, layer := range slices.Backward(layers) {
		if canOverride {
			text, stated := binding.apply(&layer.Overrides, &into.Call)
			if stated {
				setting.Value, setting.Source = text, layer.Source
				return setting
			}
		}
		text, ok := layer.Annotations[key]
		if !ok {
			continue
		}
		if err := d.set(into, text); err != nil {
			setting.Problems = append(setting.Problems, fmt.Sprintf("%s: %s", layer.Source, badValue(key, text, err)))
			if d.failClosed == "" {
				continue
			}
			text = d.failClosed
			d.mustSet(into, text)
		}
		setting.Value, setting.Source = oneLine(text), layer.Source
		if d.show != nil {
			setting.Value = d.show(text)
		}
		return setting
	}
	if !d.unset {
		d.mustSet(into, d.Default)
	}
	return setting
}

func oneLine(text string) string { return strings.Join(strings.Fields(trim(text)), " ") }

// mustSet applies a value that the table itself gives, which cannot be bad.
func (d Definition) mustSet(into *values, text string) {
	if err := d.set(into, text); err != nil {
		panic(fmt.Sprintf("the table's own value for %s is invalid: %v", d.Name, err))
	}
}

func settingNamed(settings []Setting, name string) *Setting {
	return &settings[slices.IndexFunc(settings, func(s Setting) bool { return s.Name == name })]
}
