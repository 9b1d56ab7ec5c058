//go:build compat

package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

const module = "github.com/outrigger-mesh/outrigger/"

// source is the Go code of one version, without its tests and benchmarks.
type source struct{ packages []*goPackage }

type goPackage struct {
	// types holds what the compiler exported. It is nil for a program.
	types *types.Package
	files []*ast.File
}

func (v *version) read(t *testing.T) *source {
	t.Helper()
	s, err := v.source()
	harness.Must(t, err)
	return s
}

// listed is a package as `go list` describes it.
type listed struct {
	ImportPath, Name, Dir, Export string
	GoFiles                       []string
}

func listPackages(dir string) (all []listed, err error) {
	folders, err := filepath.Glob(filepath.Join(dir, "*"))
	if err != nil {
		return nil, err
	}
	args := []string{"list", "-export", "-deps", "-json=ImportPath,Name,Dir,Export,GoFiles"}
	for _, path := range folders {
		info, err := os.Stat(path)
		// What the product uses of internal/ comes with -deps.
		if name := filepath.Base(path); err == nil && info.IsDir() && name != "e2e" && name != "bench" && name != "internal" {
			args = append(args, "./"+name+"/...")
		}
	}
	var complaints bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &complaints)
	}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		all = append(all, p)
	}
	return all, nil
}

func readSource(dir string) (*source, error) {
	all, err := listPackages(dir)
	if err != nil {
		return nil, err
	}
	exports := map[string]string{}
	for _, p := range all {
		exports[p.ImportPath] = p.Export
	}
	positions, s := token.NewFileSet(), &source{}
	compiled := importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, p := range all {
		if !strings.HasPrefix(p.ImportPath, module) || len(p.GoFiles) == 0 {
			continue
		}
		pkg := &goPackage{}
		if p.Name != "main" {
			if pkg.types, err = compiled.Import(p.ImportPath); err != nil {
				return nil, err
			}
		}
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				return nil, err
			}
			pkg.files = append(pkg.files, file)
		}
		s.packages = append(s.packages, pkg)
	}
	return s, nil
}

// named finds an internal package by one of the names that it has had, since its path may change.
func (s *source) named(t *testing.T, names ...string) *goPackage {
	t.Helper()
	for _, pkg := range s.packages {
		if pkg.types != nil && slices.Contains(names, pkg.types.Name()) {
			return pkg
		}
	}
	t.Fatalf("no package is named %s", strings.Join(names, " or "))
	return nil
}

// nodes lists all syntax of one type in the packages.
func nodes[N ast.Node](packages ...*goPackage) (found []N) {
	for _, pkg := range packages {
		for _, file := range pkg.files {
			for node := range ast.Preorder(file) {
				if n, ok := node.(N); ok {
					found = append(found, n)
				}
			}
		}
	}
	return found
}

// text is the value of a string literal, or "" for any other expression.
func text(expression ast.Expr) string {
	literal, ok := expression.(*ast.BasicLit)
	if !ok || literal.Kind != token.STRING {
		return ""
	}
	value, _ := strconv.Unquote(literal.Value)
	return value
}

// texts lists the packages' string literals, and the values of their exported string constants.
func texts(packages ...*goPackage) (found []string) {
	for _, literal := range nodes[*ast.BasicLit](packages...) {
		found = append(found, text(literal))
	}
	for _, pkg := range packages {
		if pkg.types == nil {
			continue
		}
		for _, object := range exported(pkg.types) {
			if c, ok := object.(*types.Const); ok && c.Val().Kind() == constant.String {
				found = append(found, constant.StringVal(c.Val()))
			}
		}
	}
	return found
}

func exported(pkg *types.Package) (objects []types.Object) {
	for _, name := range pkg.Scope().Names() {
		if token.IsExported(name) {
			objects = append(objects, pkg.Scope().Lookup(name))
		}
	}
	return objects
}
