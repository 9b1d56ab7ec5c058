//go:build compat

package compat

import (
	"fmt"
	"go/ast"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const annotationPrefix = "outrigger.dev/"

var inBackticks = regexp.MustCompile("`([^`]+)`")

// releasedAnnotations reads the release's table: each key, with its default and the values that its description quotes.
func releasedAnnotations(t *testing.T) map[string][]string {
	policy := released.read(t).named(t, "policy")
	constants := map[string]string{}
	for _, spec := range nodes[*ast.ValueSpec](policy) {
		if len(spec.Values) == 1 {
			constants[spec.Names[0].Name] = text(spec.Values[0])
		}
	}
	table := map[string][]string{}
	for _, literal := range nodes[*ast.CompositeLit](policy) {
		fields := keyedFields(literal)
		if name := text(fields["Name"]); name != "" {
			described := text(fields["Values"])
			if constant, ok := fields["Values"].(*ast.Ident); ok {
				described = constants[constant.Name]
			}
			// Some descriptions say "a number", and quote none.
			values := []string{text(fields["Default"]), "2000"}
			for _, quoted := range inBackticks.FindAllStringSubmatch(described, -1) {
				values = append(values, quoted[1])
			}
			table[annotationPrefix+name] = values
		}
	}
	return table
}

func keyedFields(literal *ast.CompositeLit) map[string]ast.Expr {
	fields := map[string]ast.Expr{}
	for _, element := range literal.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			if key, ok := pair.Key.(*ast.Ident); ok {
				fields[key.Name] = pair.Value
			}
		}
	}
	return fields
}

// annotations puts each released key and value on each kind of object, and lists those about which
// `outrigger check` has nothing to say. It adds the keys that users do not write, such as the mark of injection.
func annotations(t *testing.T, v *version) (names []string) {
	type trial struct{ object, key, description string }
	var trials []trial
	var manifest strings.Builder
	table := releasedAnnotations(t)
	for key, values := range table {
		for _, value := range values {
			for kind, spec := range map[string]string{"Namespace": "{}", "Service": "{ports: [{port: 80}]}", "Pod": "{containers: [{name: app, image: app}]}"} {
				object := fmt.Sprintf("trial-%d-end", len(trials))
				trials = append(trials, trial{object, key, fmt.Sprintf("%s: %q on a %s", key, value, kind)})
				fmt.Fprintf(&manifest, "---\napiVersion: v1\nkind: %s\nmetadata: {name: %s, annotations: {%q: %q}}\nspec: %s\n", kind, object, key, value, spec)
			}
		}
	}
	cmd := exec.CommandContext(t.Context(), v.binaries.Outrigger, "check", "-")
	cmd.Stdin = strings.NewReader(manifest.String())
	// It exits with status 1, since most annotations are misplaced on some kind.
	output, _ := cmd.CombinedOutput()
	if !strings.Contains(string(output), fmt.Sprint(len(trials), " objects checked")) {
		t.Fatalf("%s did not check %d objects:\n%s", cmd, len(trials), output)
	}
	accepted := slices.DeleteFunc(trials, func(tried trial) bool { return strings.Contains(string(output), tried.object) })
	for _, tried := range accepted {
		names = append(names, tried.description)
		delete(table, tried.key)
	}
	if v == released && len(table) > 0 {
		t.Errorf("the release accepts none of these values, so their keys go unchecked: %v", table)
	}
	for _, constant := range texts(v.read(t).packages...) {
		if ownKey.MatchString(constant) {
			names = append(names, constant)
		}
	}
	return names
}

var ownKey = regexp.MustCompile(`^` + regexp.QuoteMeta(annotationPrefix) + `[a-z-]+$`)
