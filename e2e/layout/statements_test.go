package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
	"testing"
)

// hiddenActions finds the if and switch headers that do something besides deciding, as in "if s.close(); s.done".
// A header may declare variables, and may assign a call's results if the last one says how the call went.
func hiddenActions(file *ast.File) (found []token.Pos) {
	ast.Inspect(file, func(node ast.Node) bool {
		var init ast.Stmt
		switch node := node.(type) {
		case *ast.IfStmt:
			init = node.Init
		case *ast.SwitchStmt:
			init = node.Init
		case *ast.TypeSwitchStmt:
			init = node.Init
		}
		if init != nil && !declaresOrChecks(init) {
			found = append(found, init.Pos())
		}
		return true
	})
	return found
}

func declaresOrChecks(init ast.Stmt) bool {
	assignment, ok := init.(*ast.AssignStmt)
	if !ok {
		return false
	}
	if assignment.Tok == token.DEFINE {
		return true
	}
	last, ok := assignment.Lhs[len(assignment.Lhs)-1].(*ast.Ident)
	return ok && assignment.Tok == token.ASSIGN && (last.Name == "ok" || last.Name == "err" || strings.HasSuffix(last.Name, "Err"))
}

func TestNoActionHidesInAHeader(t *testing.T) {
	for _, file := range sources(t) {
		if ast.IsGenerated(file) {
			continue
		}
		for _, at := range hiddenActions(file) {
			t.Errorf("%s: give this statement a line of its own", positions.Position(at))
		}
	}
}

func TestAHiddenActionIsCaught(t *testing.T) {
	for statement, hides := range map[string]bool{
		"if s.close(); s.done {}":            true,
		"if n++; n > 1 {}":                   true,
		"if n += 2; n > 1 {}":                true,
		"if s.err = err; err != nil {}":      true,
		"if a {} else if b = c; b {}":        true,
		"if done <- 1; a {}":                 true,
		"switch n = f(); {}":                 true,
		"switch f(); v.(type) {}":            true,
		"if err := f(); err != nil {}":       false,
		"if s.n, err = f(); err != nil {}":   false,
		"if readErr = f(); readErr != nil{}": false,
		"if v, ok = m[k]; ok {}":             false,
		"switch n := f(); {}":                false,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() {"+statement+"}", 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(hiddenActions(file)) > 0; got != hides {
			t.Errorf("%s: caught = %v", statement, got)
		}
	}
}
