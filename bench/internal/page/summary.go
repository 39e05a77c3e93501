package page

import (
	"fmt"
	"strings"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

// summary counts the targets that were met, and names each that was missed.
func summary(parts []Part) string {
	var rows [][]string
	var allMet, all int
	var failures strings.Builder
	for _, p := range parts {
		met, total, misses := p.score()
		if allMet, all = allMet+met, all+total; total > 0 {
			rows = append(rows, []string{p.Title, fmt.Sprintf("%d of %d", met, total), strings.Join(misses, "<br>")})
		}
		if p.Failed {
			fmt.Fprintf(&failures, " **The suite %s did not finish.**", p.Name)
		}
	}
	return fmt.Sprintf("%d of %d targets are met.%s\n", allMet, all, &failures) +
		harness.Markdown([]string{"Suite", "Met", "Missed, with the target in brackets"}, rows)
}

// score has an entry in misses for each row that missed a target.
func (p Part) score() (met, total int, misses []string) {
	for _, row := range p.rows() {
		var missed []string
		for _, c := range row {
			if !c.hasTarget() {
				continue
			}
			if total++; c.missed() {
				missed = append(missed, c.column+" "+strings.Replace(c.text, harness.Missed, "", 1))
			} else {
				met++
			}
		}
		if missed != nil {
			misses = append(misses, row[0].row+": "+strings.Join(missed, ", "))
		}
	}
	return met, total, misses
}
