// Package page keeps what the project says of its speed. The one source is the benchmark's output, in the marked
// parts of docs/benchmarks.md. The summary, the chart and the README's figures are read off those parts.
package page

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	pagePath   = "docs/benchmarks.md"
	chartPath  = "docs/benchmarks.svg"
	readmePath = "README.md"
)

// Part is the output of one suite.
type Part struct {
	Name, Title string
	Text        string // Markdown.
	Failed      bool   // So it may lack rows.
}

func (p Part) markdown() string { return "## " + p.Title + "\n\n" + p.Text }

// Report returns a summary of the parts, and then each of them.
func Report(parts []Part) string {
	blocks := []string{"# Benchmarks\n\n" + summary(parts)}
	for _, p := range parts {
		blocks = append(blocks, p.markdown())
	}
	return strings.Join(blocks, "\n")
}

// Update puts the parts on the page, a new one at its end, and rewrites all that is read off the page.
func Update(root string, parts ...Part) error {
	page, err := os.ReadFile(filepath.Join(root, pagePath))
	if err != nil {
		return err
	}
	text := string(page)
	for _, p := range parts {
		if p.Failed {
			return fmt.Errorf("the suite %s failed, so its part stays as it was", p.Name)
		}
		text = replace(text, p.Name, p.markdown())
	}
	files, err := derive(root, text) // A README that cannot be made must not cost a long run its figures.
	for path, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(root, path), []byte(text), 0o644))
	}
	return err
}

// derive returns the text that each file should have, by its path.
func derive(root, page string) (map[string]string, error) {
	parts := partsOf(page)
	files := map[string]string{pagePath: replace(page, "summary", summary(parts)), chartPath: chart(parts)}
	readme, readErr := os.ReadFile(filepath.Join(root, readmePath))
	speed, err := headlines(parts)
	if err = errors.Join(readErr, err); err == nil {
		files[readmePath] = replace(string(readme), "speed", speed)
	}
	return files, err
}

var markedPart = regexp.MustCompile(`(?s)<!-- (\S+): begin -->\n## ([^\n]+)\n\n(.*?)<!-- \S+: end -->`)

func partsOf(page string) (parts []Part) {
	for _, found := range markedPart.FindAllStringSubmatch(page, -1) {
		parts = append(parts, Part{Name: found[1], Title: found[2], Text: found[3]})
	}
	return parts
}

// replace puts content between the marks of a name, which it adds to the end of a text that lacks them.
func replace(text, name, content string) string {
	begin, end := "<!-- "+name+": begin -->\n", "<!-- "+name+": end -->\n"
	before, rest, found := strings.Cut(text, begin)
	if !found {
		before += "\n"
	}
	_, after, found := strings.Cut(rest, end)
	if !found {
		after = rest
	}
	return before + begin + content + "\n" + end + after // The blank line ends a table.
}
