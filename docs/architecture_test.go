package docs_test

import (
	"regexp"
	"strings"
	"testing"
)

var functionsInFile = regexp.MustCompile("\\]\\(([^)]+\\.go)\\): ((?:`[\\w.]+`(?:, )?)+)")

func TestThePathOfARecordNamesFunctionsThatExist(t *testing.T) {
	stops := functionsInFile.FindAllStringSubmatch(files(t, "architecture.md")["architecture.md"], -1)
	if len(stops) == 0 {
		t.Error("found no functions")
	}
	for _, stop := range stops {
		path := stop[1]
		source := files(t, path)[path]
		for name := range strings.SplitSeq(strings.ReplaceAll(stop[2], "`", ""), ", ") {
			declaration := name
			if receiver, method, ok := strings.Cut(name, "."); ok {
				declaration = `\(\w+ \*?` + receiver + `\) ` + method
			}
			if !regexp.MustCompile(`\nfunc ` + declaration + `\(`).MatchString(source) {
				t.Errorf("architecture.md names %s, which is not in %s", name, path)
			}
		}
	}
}
