//go:build compat

package compat

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

// An apiComparison walks the exported API of two versions in step. It goes on into the internal types of
// results, fields and variables. A program can use their fields and methods but cannot name them, so they are
// matched by where they appear, and may move or be renamed. apidiff does not look inside such types.
type apiComparison struct {
	after   map[string]*types.Package
	visited map[[2]types.Type]bool
	breaks  []string
	// inParameter is set within a function's parameters. An internal struct that appears only there is of no use to
	// another module, which can neither write a value of it nor declare a function that takes one.
	inParameter bool
}

func isOurs(pkg *types.Package) bool { return pkg != nil && strings.HasPrefix(pkg.Path(), module) }

func isPublic(pkg *types.Package) bool {
	return isOurs(pkg) && !slices.Contains(strings.Split(pkg.Path(), "/"), "internal")
}

func (s *source) public() (packages []*types.Package) {
	for _, pkg := range s.packages {
		if isPublic(pkg.types) {
			packages = append(packages, pkg.types)
		}
	}
	return packages
}

// apiBreaks lists what would keep a program written against before from compiling against after.
func apiBreaks(before, after []*types.Package) []string {
	c := &apiComparison{after: map[string]*types.Package{}, visited: map[[2]types.Type]bool{}}
	for _, pkg := range after {
		c.after[pkg.Path()] = pkg
	}
	for _, pkg := range before {
		for _, old := range exported(pkg) {
			c.object(pkg.Name()+"."+old.Name(), old, c.successor(old))
		}
	}
	return c.breaks
}

// successor is what a public name stands for now, or nil.
func (c *apiComparison) successor(old types.Object) types.Object {
	pkg := c.after[old.Pkg().Path()]
	if pkg == nil {
		return nil
	}
	return pkg.Scope().Lookup(old.Name())
}

func (c *apiComparison) report(where, format string, args ...any) {
	c.breaks = append(c.breaks, where+" "+fmt.Sprintf(format, args...))
}

func (c *apiComparison) object(where string, old, now types.Object) {
	switch {
	case now == nil:
		c.report(where, "is gone")
	case fmt.Sprintf("%T", old) != fmt.Sprintf("%T", now) || !c.same(where, old.Type(), now.Type()):
		short := (*types.Package).Name
		c.report(where, "was %s, and is %s", types.ObjectString(old, short), types.ObjectString(now, short))
	}
}

// same reports whether now can stand where old did. What differs inside a named type of ours is reported apart.
func (c *apiComparison) same(where string, old, now types.Type) bool {
	now = types.Unalias(now)
	switch old := types.Unalias(old).(type) {
	case *types.Named:
		now, ok := now.(*types.Named)
		return ok && c.sameNamed(where, old, now)
	case *types.Pointer:
		now, ok := now.(*types.Pointer)
		return ok && c.same(where, old.Elem(), now.Elem())
	case *types.Slice:
		now, ok := now.(*types.Slice)
		return ok && c.same(where, old.Elem(), now.Elem())
	case *types.Array:
		now, ok := now.(*types.Array)
		return ok && old.Len() == now.Len() && c.same(where, old.Elem(), now.Elem())
	case *types.Chan:
		now, ok := now.(*types.Chan)
		return ok && old.Dir() == now.Dir() && c.same(where, old.Elem(), now.Elem())
	case *types.Map:
		now, ok := now.(*types.Map)
		return ok && c.same(where, old.Key(), now.Key()) && c.same(where, old.Elem(), now.Elem())
	case *types.Signature:
		now, ok := now.(*types.Signature)
		return ok && old.Variadic() == now.Variadic() && c.sameTypeParameters(where, old.TypeParams(), now.TypeParams()) &&
			c.sameParameters(where, old.Params(), now.Params()) && c.sameTuple(where, old.Results(), now.Results())
	case *types.TypeParam:
		now, ok := now.(*types.TypeParam)
		return ok && old.Index() == now.Index()
	case *types.Struct:
		_, ok := now.(*types.Struct)
		return ok && c.sameFields(where, old, now)
	case *types.Interface:
		now, ok := now.(*types.Interface)
		return ok && c.sameInterface(where, old, now)
	default:
		return types.Identical(old, now)
	}
}

func (c *apiComparison) sameParameters(where string, old, now *types.Tuple) bool {
	outer := c.inParameter
	c.inParameter = true
	defer func() { c.inParameter = outer }()
	return c.sameTuple(where, old, now)
}

func (c *apiComparison) sameTuple(where string, old, now *types.Tuple) bool {
	return slices.EqualFunc(slices.Collect(old.Variables()), slices.Collect(now.Variables()), func(a, b *types.Var) bool {
		return c.same(where, a.Type(), b.Type())
	})
}

func (c *apiComparison) sameTypeParameters(where string, old, now *types.TypeParamList) bool {
	return slices.EqualFunc(slices.Collect(old.TypeParams()), slices.Collect(now.TypeParams()), func(a, b *types.TypeParam) bool {
		return c.same(where, a.Constraint(), b.Constraint())
	})
}

func (c *apiComparison) sameNamed(where string, old, now *types.Named) bool {
	sameArgument := func(a, b types.Type) bool { return c.same(where, a, b) }
	if !slices.EqualFunc(slices.Collect(old.TypeArgs().Types()), slices.Collect(now.TypeArgs().Types()), sameArgument) {
		return false
	}
	old, now = old.Origin(), now.Origin()
	name := old.Obj()
	if !isOurs(name.Pkg()) {
		return old.String() == now.String()
	}
	if isPublic(name.Pkg()) && name.Exported() {
		successor := c.successor(name)
		if successor == nil || types.Unalias(successor.Type()) != types.Type(now) {
			return false
		}
	}
	if _, isStruct := old.Underlying().(*types.Struct); isStruct && c.inParameter && !isPublic(name.Pkg()) {
		return true
	}
	pair := [2]types.Type{old, now}
	if !c.visited[pair] {
		c.visited[pair] = true
		c.definition(name.Pkg().Name()+"."+name.Name(), old, now)
	}
	return true
}

// definition compares what two named types are made of, and their methods.
func (c *apiComparison) definition(where string, old, now *types.Named) {
	outer := c.inParameter
	c.inParameter = false
	defer func() { c.inParameter = outer }()
	if !c.sameTypeParameters(where, old.TypeParams(), now.TypeParams()) || !c.same(where, old.Underlying(), now.Underlying()) {
		c.report(where, "was %s, and is %s", old.Underlying(), now.Underlying())
	}
	if isPublic(old.Obj().Pkg()) && types.Comparable(old) && !types.Comparable(now) {
		c.report(where, "can no longer be compared with ==")
	}
	if types.IsInterface(old) {
		return
	}
	onValue := types.NewMethodSet(old)
	for method := range types.NewMethodSet(types.NewPointer(old)).Methods() {
		if name := method.Obj().Name(); method.Obj().Exported() {
			needsAddress := onValue.Lookup(nil, name) == nil
			found, _, _ := types.LookupFieldOrMethod(now, needsAddress, nil, name)
			c.object(where+"."+name, method.Obj(), found)
		}
	}
}

// sameFields lets a struct gain fields.
func (c *apiComparison) sameFields(where string, old *types.Struct, now types.Type) bool {
	for field := range old.Fields() {
		if field.Exported() {
			found, _, _ := types.LookupFieldOrMethod(now, true, nil, field.Name())
			c.object(where+"."+field.Name(), field, found)
		} else if promoted, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			c.sameFields(where, promoted, now)
		}
	}
	return true
}

// sameInterface lets an interface gain methods only if no other package could implement it.
func (c *apiComparison) sameInterface(where string, old, now *types.Interface) bool {
	sealed := false
	for method := range old.Methods() {
		if method.Exported() {
			found, _, _ := types.LookupFieldOrMethod(now, false, nil, method.Name())
			c.object(where+"."+method.Name(), method, found)
		} else {
			sealed = true
		}
	}
	for method := range now.Methods() {
		if found, _, _ := types.LookupFieldOrMethod(old, false, method.Pkg(), method.Name()); found == nil && !sealed {
			c.report(where, "has gained the method %s, which other implementations lack", method.Name())
		}
	}
	return true
}

// importOne is an importer that knows one package.
type importOne struct{ *types.Package }

func (i importOne) Import(string) (*types.Package, error) { return i.Package, nil }

// sampleAPI compiles a public package. Code after "|" is an internal one at that path, which the first knows as x.
func sampleAPI(t *testing.T, internalPath, code string) []*types.Package {
	compile := func(path, code string, imports types.Importer) *types.Package {
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, "", code, 0)
		harness.Must(t, err)
		pkg, err := (&types.Config{Importer: imports}).Check(module+path, positions, []*ast.File{file}, nil)
		harness.Must(t, err)
		return pkg
	}
	public, internal, found := strings.Cut(code, "|")
	if found {
		public = `import "x";` + public
	}
	return []*types.Package{compile("p", "package p;"+public, importOne{compile(internalPath, "package x;"+internal, nil)})}
}

func TestTheAPIComparisonTellsBreaksFromHarmlessChanges(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{"func F()", "func F(); func G()", ""},
		{"func F(a int)", "func F(b int)", ""},
		{"type T struct{ A, b int }", "type T struct{ A, C int }", ""},
		{"type T struct{ A int }", "type T struct{ e }; type e struct{ A int }", ""},
		{"type T int; func F(T)", "type T = U; type U int; func F(U)", ""},
		{"type I interface{ m() }", "type I interface{ m(); N() }", ""},
		{"func F() x.T | type T struct{ Next *T }", "func F() x.U | type U struct{ Next *U }", ""},
		{"func F(*x.T) | type T struct{ A int }", "func F(*x.T) | type T struct{}", ""},

		{"func F()", "", "p.F is gone"},
		{"const C = 1", "var C = 1", "p.C was const"},
		{"func F(int)", "func F(int, int)", "p.F was func"},
		{"func F([]int)", "func F(...int)", "p.F was func"},
		{"func F[T any](T) {}", "func F[T comparable](T) {}", "p.F was func"},
		{"type T int", "type T string", "p.T was int"},
		{"type T int; type U int; func F(T)", "type T int; type U int; func F(U)", "p.F was func"},
		{"type T struct{ A int }", "type T struct{}", "p.T.A is gone"},
		{"type T struct{ e }; type e struct{ A int }", "type T struct{}", "p.T.A is gone"},
		{"type T struct{}", "type T struct{ a []int }", "p.T can no longer be compared"},
		{"type T int; func (T) M()", "type T int; func (*T) M()", "p.T.M is gone"},
		{"type I interface{ M() }", "type I interface{ M(); N() }", "p.I has gained the method N"},
		{"var V map[int][]*x.T | type T struct{ A int }", "var V map[int][]*x.T | type T struct{ B int }", "x.T.A is gone"},
		{"func F(O); type O struct{ T x.T } | type T struct{ A int }", "func F(O); type O struct{ T x.T } | type T struct{}", "x.T.A is gone"},
		{"func F() x.T | type T int; func (*T) M()", "func F() x.T | type T int", "x.T.M is gone"},
	} {
		got := strings.Join(apiBreaks(sampleAPI(t, "internal/x", c.before), sampleAPI(t, "internal/moved/x", c.after)), "\n")
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("from %q to %q: got %q, want %q", c.before, c.after, got, c.want)
		}
	}
}
