package docs_test

import (
	"regexp"
	"strings"
	"testing"
)

var (
	testLink = regexp.MustCompile(`\[(Test\w+)\]\(([^)]+)\)`)
	promise  = regexp.MustCompile(`(?m)^- .*(\n  .*)*`)
)

func TestEveryGuaranteeNamesATestThatExists(t *testing.T) {
	text := files(t, "guarantees.md")["guarantees.md"]
	promises := promise.FindAllString(text, -1)
	if len(promises) == 0 {
		t.Error("found no promises")
	}
	for _, p := range promises {
		if !testLink.MatchString(p) {
			t.Errorf("this promise names no test:\n%s", p)
		}
	}
	for _, l := range testLink.FindAllStringSubmatch(text, -1) {
		if name, path := l[1], l[2]; !strings.Contains(files(t, path)[path], "\nfunc "+name+"(t *testing.T)") {
			t.Errorf("guarantees.md names %s, which is not in %s", name, path)
		}
	}
}
