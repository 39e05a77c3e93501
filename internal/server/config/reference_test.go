package config

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the tables of docs/configuration.md")

const (
	referencePage = "../../../docs/configuration.md"
	marker        = "<!-- The rest is generated: go test ./internal/server/config -update -->"
)

func TestReferencePageMatchesTheTable(t *testing.T) {
	data, err := os.ReadFile(referencePage)
	if err != nil {
		t.Fatal(err)
	}
	page := strings.ReplaceAll(string(data), "\r\n", "\n")
	prose, _, _ := strings.Cut(page, marker)
	want := prose + marker + "\n" + referenceTables()
	if *update {
		if err := os.WriteFile(referencePage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if page != want {
		t.Error("docs/configuration.md is stale; run: go test ./internal/server/config -update")
	}
}

func referenceTables() string {
	var b strings.Builder
	b.WriteString("\n## Node settings\n")
	sections := new(draft).sections()
	for _, s := range scopedSections() {
		sections = append(sections, s.section)
	}
	changing := slices.Concat(new(Live).keys(), scope{listener: "NAME"}.narrow(new(LiveListener).keys()), new(tuning).keys())
	for _, s := range append(sections, section{"Those that also change while the node runs", changing}) {
		fmt.Fprintf(&b, "\n### %s\n\n| Key | Default | Values | Meaning |\n|---|---|---|---|\n", s.title)
		for _, k := range s.keys {
			fmt.Fprintf(&b, "| %s | %s |\n", aliasCell(k), valueCells(k))
		}
	}
	writeOverrides(&b, "Topic settings", new(Topic).sections())
	writeOverrides(&b, "Group settings", new(Group).sections())
	b.WriteString("\n## Node settings that are ignored\n\nA key in the tables above is not ignored, even if it fits a pattern here.\n")
	b.WriteString("\n| Keys | Ignored because |\n|---|---|\n")
	for _, family := range ignoredKeys {
		fmt.Fprintf(&b, "| `%s` | %s |\n", strings.Join(family.patterns, "`, `"), family.because)
	}
	return b.String()
}

func writeOverrides(b *strings.Builder, title string, sections []section) {
	fmt.Fprintf(b, "\n## %s\n", title)
	for _, s := range sections {
		fmt.Fprintf(b, "\n### %s\n\n| Key | Default set by | Default | Values | Meaning |\n|---|---|---|---|---|\n", s.title)
		for _, k := range s.keys {
			fmt.Fprintf(b, "| `%s` | %s | %s |\n", k.name, aliasCell(k), valueCells(k))
		}
	}
}

func aliasCell(k key) string {
	var names []string
	for _, a := range k.broker {
		names = append(names, "`"+strings.Replace(a.name, ".name.name.", ".name.NAME.", 1)+"`")
	}
	return strings.Join(names, ", else ")
}

func valueCells(k key) string {
	def := "`" + k.def + "`"
	switch k.def {
	case "":
		def = "none"
	case unlimited:
		def = "2<sup>63</sup>-1"
	}
	return fmt.Sprintf("%s | %s | %s", def, k.value.accepts(), k.doc)
}
