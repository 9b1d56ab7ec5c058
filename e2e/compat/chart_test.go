//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

type schema struct {
	Properties map[string]schema
	Enum       []json.RawMessage
}

// chartValues lists the values in the chart's schema, and their choices. Helm refuses any others.
func chartValues(t *testing.T, v *version) []string {
	content, err := os.ReadFile(filepath.Join(v.dir, "deploy", "chart", "values.schema.json"))
	harness.Must(t, err)
	var root schema
	harness.Must(t, json.Unmarshal(content, &root))
	return root.names(".Values")
}

func (s schema) names(path string) []string {
	names := []string{path}
	for _, choice := range s.Enum {
		names = append(names, fmt.Sprintf("%s: %s", path, choice))
	}
	for name, property := range s.Properties {
		names = append(names, property.names(path+"."+name)...)
	}
	return names
}
