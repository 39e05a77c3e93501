package page

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

// cell is a figure in one of a part's tables.
type cell struct{ row, column, text string }

// rows returns the cells of each row of the part's tables, without the empty ones.
func (p Part) rows() (rows [][]cell) {
	var header []string
	for line := range strings.Lines(p.Text) {
		fields := strings.Split(strings.Trim(line, "|\n"), "|")
		for i := range fields {
			fields[i] = strings.TrimSpace(fields[i])
		}
		switch {
		case !strings.HasPrefix(line, "|"):
			header = nil
		case header == nil:
			header = fields
		case fields[0] != "---":
			var row []cell
			for i := 1; i < min(len(fields), len(header)); i++ {
				if fields[i] != "" {
					row = append(row, cell{fields[0], header[i], fields[i]})
				}
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// verdict matches what [harness.Verdict] writes.
var verdict = regexp.MustCompile(`^([\d.]+)x(?: \(([\d.]+)x(?:` + regexp.QuoteMeta(harness.Missed) + `)?\))?$`)

// ratio returns how many times better klamm did, and its target, which is zero if it has none.
func (c cell) ratio() (got, want float64, ok bool) {
	found := verdict.FindStringSubmatch(c.text)
	if found == nil {
		return 0, 0, false
	}
	want, _ = strconv.ParseFloat(found[2], 64)
	got, err := strconv.ParseFloat(found[1], 64)
	return got, want, err == nil
}

func (c cell) hasTarget() bool {
	_, want, _ := c.ratio()
	return want > 0 || strings.HasPrefix(c.text, harness.Under)
}

func (c cell) missed() bool { return strings.Contains(c.text, harness.Missed) }
