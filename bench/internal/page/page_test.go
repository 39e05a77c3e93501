package page

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const root = "../../.."

var update = flag.Bool("update", false, "rewrite the summary, the chart and the README's figures from the page")

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// copyOfRoot returns a folder with the files that Update writes.
func copyOfRoot(t *testing.T) string {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "docs"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{pagePath, chartPath, readmePath} {
		if err := os.WriteFile(filepath.Join(dir, path), []byte(read(t, root, path)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestTheSummaryTheChartAndTheReadmeAgreeWithThePage(t *testing.T) {
	if *update {
		if err := Update(root); err != nil {
			t.Fatal(err)
		}
	}
	files, err := derive(root, read(t, root, pagePath))
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		if read(t, root, path) != want {
			t.Errorf("%s disagrees with the page's parts; run go -C bench test ./internal/page -update", path)
		}
	}
}

var example = Part{Name: "tls", Title: "An <example>", Text: `Measured on paper.

| Workload | klamm | Defaults | Cached |
| --- | --- | --- | --- |
| Small over TLS | 5 rec/s (1 s) | 0.51x (2x, **missed**) | 7654x (2.5x) |
| Bulk over TLS | 1 MB/s |  | 3.00x |
| Bulk over TLS |  | 1.00x | 1.00x |

| Allocations | klamm | Target |
| --- | --- | --- |
| Produce | 0.01 | under 0.02 |
| Consume | 0.03 | under 0.02, **missed** |
`}

func TestReportBeginsWithWhatWasMetMissedAndLeftUnfinished(t *testing.T) {
	const want = `# Benchmarks

2 of 4 targets are met. **The suite cli did not finish.**

| Suite | Met | Missed, with the target in brackets |
| --- | --- | --- |
| An <example> | 2 of 4 | Small over TLS: Defaults 0.51x (2x)<br>Consume: Target under 0.02 |

## An <example>
`
	if got := Report([]Part{example, {Name: "cli", Failed: true}}); !strings.HasPrefix(got, want) {
		t.Errorf("got:\n%s\nwant it to begin:\n%s", got, want)
	}
}

func TestChartDrawsBarsFromOneOnALogAxis(t *testing.T) {
	got := chart([]Part{example})
	for _, want := range []string{
		">An &lt;example&gt;<",
		`<rect class="missed" x="350.0" y="76" width="17.0"`, // Nearly one halving, to the left of 1x.
		`<rect class="ink" x="383.5" y="74"`,                 // One doubling to the right.
		`<rect class="met" x="557.0" y="76" width="105.0"`,   // To the end of the second panel.
		`<rect class="free" x="557.0" y="91" width="27.7"`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the chart lacks %s:\n%s", want, got)
		}
	}
}

func TestUpdateChangesOnePartAndAllThatQuotesIt(t *testing.T) {
	dir, added := copyOfRoot(t), Part{Name: "new", Title: "New", Text: "Words.\n"}
	if err := Update(dir, example, added); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{pagePath: "Defaults 0.51x (2x)", chartPath: ">7654x<", readmePath: "| 7654x; 3.00x |"} {
		if !strings.Contains(read(t, dir, path), want) {
			t.Errorf("%s lacks %q", path, want)
		}
	}
	blank := func(page string) string { return replace(replace(page, "summary", ""), example.Name, "") }
	if got, want := blank(read(t, dir, pagePath)), replace(blank(read(t, root, pagePath)), added.Name, added.markdown()); got != want {
		t.Errorf("the rest of the page changed:\n%s", got)
	}
}

func TestUpdateRefusesAFailedPartAndKeepsOneThatTheReadmeCannotQuote(t *testing.T) {
	dir, part := copyOfRoot(t), Part{Name: "tls", Title: "No rows", Failed: true}
	if err := Update(dir, part); err == nil || read(t, dir, pagePath) != read(t, root, pagePath) {
		t.Errorf("a failed part was taken: %v", err)
	}
	part.Failed = false
	if err := Update(dir, part); err == nil || !strings.Contains(err.Error(), `row "Small over TLS"`) {
		t.Errorf("got %v, want the missing row named", err)
	}
	if !strings.Contains(read(t, dir, pagePath), "## No rows") || read(t, dir, readmePath) != read(t, root, readmePath) {
		t.Error("want the page changed, and the README as it was")
	}
}
