// Package docs_test runs the Go code that README.md and the pages here show.
package docs_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var goBlock = regexp.MustCompile("(?ms)^ *```go\\s*$(.*?)^ *```")

func TestEveryGoSnippetIsPartOfARunnableExample(t *testing.T) {
	var examples strings.Builder
	for path, source := range files(t, "../*/example*_test.go", "../*/*/example*_test.go") {
		examples.WriteString(runnableExamples(t, path, source))
	}
	snippets := 0
	for path, text := range files(t, "../README.md", "*.md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			snippets++
			if !strings.Contains(examples.String(), unindented(block[1])) {
				t.Errorf("%s: no Test, nor Example with an Output comment, in a file example*_test.go, has these lines:%s", path, block[1])
			}
		}
	}
	if snippets == 0 {
		t.Error("found no snippets")
	}
}

// files returns the text of the files that match the patterns, by path.
func files(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern) // It fails only for a malformed pattern.
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			texts[path] = string(text)
		}
	}
	return texts
}

// runnableExamples returns the bodies of the examples that go test runs. One that needs a *testing.T is a test.
func runnableExamples(t *testing.T, path, source string) string {
	t.Helper()
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, source, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	var bodies strings.Builder
	add := func(body ast.Node) {
		bodies.WriteString(unindented(source[positions.Position(body.Pos()).Offset:positions.Position(body.End()).Offset]))
	}
	for _, example := range doc.Examples(file) {
		if example.Output != "" || example.EmptyOutput {
			add(example.Code)
		}
	}
	for _, decl := range file.Decls {
		if f, ok := decl.(*ast.FuncDecl); ok && strings.HasPrefix(f.Name.Name, "Test") {
			add(f.Body)
		}
	}
	return bodies.String()
}

// unindented drops indentation, and puts a newline at each end so that only whole lines match.
func unindented(code string) string {
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(code)) {
		lines = append(lines, strings.TrimSpace(line))
	}
	return "\n" + strings.Join(lines, "\n") + "\n"
}
