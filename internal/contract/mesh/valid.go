package mesh

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"

	"golang.org/x/net/http/httpguts"

	"github.com/outrigger-mesh/outrigger/internal/contract/message"
)

// maxRegexProgram bounds the instructions of a regular expression, since matching runs on the data path.
const maxRegexProgram = 4096

// CompilePattern compiles a regular expression that must match the whole of a text.
func CompilePattern(expression string) (*regexp.Regexp, error) {
	// Checked alone first, so that an expression such as "a)|(b" cannot break out of the anchors.
	if err := checkExpression(expression); err != nil {
		return nil, err
	}
	return regexp.Compile("^(?:" + expression + ")$")
}

// CompileSearch compiles a regular expression that may match any part of a text.
func CompileSearch(expression string) (*regexp.Regexp, error) {
	if err := checkExpression(expression); err != nil {
		return nil, err
	}
	return regexp.Compile(expression)
}

func checkExpression(expression string) error {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return err
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxRegexProgram {
		return fmt.Errorf("the regular expression has more than %d instructions", maxRegexProgram)
	}
	return nil
}

// protectedHeaders frame a message, belong to one connection, or are the sidecar's own word.
var protectedHeaders = []string{
	"host", "content-length", "transfer-encoding", "connection", "proxy-connection", "keep-alive", "upgrade", "te",
	message.ClientIDField, message.ErrorField,
}

// MayChangeHeader reports whether a HeaderChange may have the given name, which is in lower case.
func MayChangeHeader(name string) bool {
	return httpguts.ValidHeaderFieldName(name) && !slices.Contains(protectedHeaders, name)
}
