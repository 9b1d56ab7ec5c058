package layout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const dataplane = "internal/dataplane"

// directlyBelow orders the parts of the data path. A part may import those below it, at any distance, and the
// top package, which assembles them, may import all. Pod and route hold what belongs to no one loop.
var directlyBelow = map[string][]string{
	"loop":         nil,
	"shed":         nil,
	"hedge":        nil,
	"access":       nil,
	"pod":          {"access", "shed"},
	"tracing":      nil,
	"orca":         nil,
	"codec":        {"loop"},
	"handshake":    {"codec"},
	"transparency": {"loop"},
	"pool":         {"handshake", "transparency"},
	"exchange":     {"pool", "pod", "tracing"},
	"downstream":   {"exchange"},
	"route":        {"pod", "hedge"},
	"inbound":      {"downstream"},
	"outbound":     {"downstream", "route", "orca"},
}

func isAtOrBelow(part, upper string) bool {
	return part == upper || slices.ContainsFunc(directlyBelow[upper], func(next string) bool { return isAtOrBelow(part, next) })
}

// partOf returns the folder of the data path that holds pkg, or "" for the top package and for what is outside.
func partOf(pkg string) string {
	rest, inside := strings.CutPrefix(pkg, dataplane+"/")
	if !inside {
		return ""
	}
	part, _, _ := strings.Cut(rest, "/")
	return part
}

func checkDataplane(g graph) (problems []string) {
	for part := range directlyBelow {
		problems = append(problems, g.missing(dataplane+"/"+part)...)
	}
	for pkg, imports := range g {
		part := partOf(pkg)
		if part == "" {
			continue
		}
		if _, known := directlyBelow[part]; !known {
			problems = append(problems, "no rule says where "+part+" stands in the data path")
			continue
		}
		for _, imported := range imports {
			if under(imported, dataplane) && !isAtOrBelow(partOf(imported), part) {
				problems = append(problems, fmt.Sprintf("%s imports %s, which is not below it", pkg, imported))
			}
		}
	}
	return problems
}

func TestAnImportAgainstTheDataPathsOrderIsCaught(t *testing.T) {
	g := importGraph(t)
	for _, edge := range [][2]string{
		{"/loop", "/codec/h2"}, {"/codec/h2", "/pool"}, {"/handshake", "/pool"}, {"/pool", "/exchange"}, {"/pool", "/pod"},
		{"/exchange", "/downstream"}, {"/exchange", "/route"}, {"/downstream", "/inbound"}, {"/inbound", "/outbound"},
		{"/outbound", "/inbound"}, {"/inbound", "/route"}, {"/route", "/loop"}, {"/pod", "/loop"}, {"/orca", "/loop"}, {"/outbound", ""},
	} {
		from, to := dataplane+edge[0], dataplane+edge[1]
		expectProblem(t, checkAll(g.with(from, to)), from+" imports "+to+", which is not below it")
	}
	expectProblem(t, checkAll(g.with(dataplane+"/cache", "strings")), "no rule says where cache stands")
	for part := range directlyBelow {
		expectProblem(t, checkDataplane(g.without(dataplane+"/"+part)), "a rule names "+dataplane+"/"+part+",")
	}
}
