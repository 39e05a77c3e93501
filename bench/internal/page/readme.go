package page

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/template"
)

//go:embed readme.tmpl
var headlinesTemplate string

// headlines returns the README's figures. It fails if the page lacks one.
func headlines(parts []Part) (string, error) {
	q := quoter{}
	for _, p := range parts {
		q[p.Name] = p
	}
	funcs := template.FuncMap{"stated": q.stated, "ratios": q.ratios, "both": q.both, "beside": q.beside}
	var text strings.Builder
	err := template.Must(template.New(readmePath).Funcs(funcs).Parse(headlinesTemplate)).Execute(&text, nil)
	return text.String(), err
}

// quoter finds figures in the parts, which it holds by name.
type quoter map[string]Part

func (q quoter) cell(part, row, column string) (cell, error) {
	for _, c := range slices.Concat(q[part].rows()...) {
		if c.row == row && c.column == column {
			return c, nil
		}
	}
	return cell{}, fmt.Errorf("the part %s has no figure in the row %q and the column %q", part, row, column)
}

// stated returns what the pattern's group matches in a part.
func (q quoter) stated(part, pattern string) (string, error) {
	if found := regexp.MustCompile(pattern).FindStringSubmatch(q[part].Text); found != nil {
		return found[1], nil
	}
	return "", fmt.Errorf("the part %s has nothing like %q", part, pattern)
}

func (q quoter) ratios(part, column string, rows ...string) (string, error) {
	var ratios []string
	for _, row := range rows {
		c, err := q.cell(part, row, column)
		if err != nil {
			return "", err
		}
		ratio, _, _ := strings.Cut(c.text, " ")
		ratios = append(ratios, ratio)
	}
	return strings.Join(ratios, "; "), nil
}

// both returns two cells: the ratios with defaults, and the cached ones.
func (q quoter) both(part string, rows ...string) (string, error) {
	defaults, err := q.ratios(part, "Defaults", rows...)
	if err != nil {
		return "", err
	}
	cached, err := q.ratios(part, "Cached", rows...)
	return defaults + " | " + cached, err
}

// beside returns klamm's figure, some words, and Kafka's figure.
func (q quoter) beside(part, row, words string) (string, error) {
	ours, err := q.cell(part, row, "klamm")
	if err != nil {
		return "", err
	}
	theirs, err := q.cell(part, row, "kafka")
	return fmt.Sprintf("%s %s (Kafka: %s)", ours.text, words, theirs.text), err
}
