package harness

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// Quantile interpolates between the nearest two values, and sorts them all. That of no values is NaN.
func Quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	slices.Sort(values)
	rank := q * float64(len(values)-1)
	low, high := values[int(rank)], values[int(math.Ceil(rank))]
	return low + (high-low)*(rank-math.Floor(rank))
}

// Median returns that of one figure of some readings.
func Median[Reading any](readings []Reading, figure func(Reading) float64) float64 {
	var values []float64
	for _, r := range readings {
		values = append(values, figure(r))
	}
	return Quantile(values, 0.5)
}

// ThreeDigits keeps three significant digits, but no more than two decimals.
func ThreeDigits(value float64) string {
	decimals := 0
	for limit := 100.0; value < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

type step struct {
	size   float64
	suffix string
}

func scale(value float64, steps ...step) string {
	for len(steps) > 1 && value < steps[0].size {
		steps = steps[1:]
	}
	return ThreeDigits(value/steps[0].size) + steps[0].suffix
}

// Seconds formats a time in the unit that suits it.
func Seconds(value float64) string {
	return scale(value, step{1, " s"}, step{1e-3, " ms"}, step{1e-6, " µs"}, step{1e-9, " ns"})
}

// Rate formats so many of a unit, in thousands or millions if that suits.
func Rate(value float64, unit string) string {
	return scale(value, step{1e6, "M " + unit}, step{1e3, "k " + unit}, step{1, " " + unit})
}

// The words by which a report's cells are known as targets, and as missed ones.
const (
	Under  = "under "
	Missed = ", **missed**"
)

// Verdict formats a ratio and its target, either of which is NaN if there is none.
func Verdict(got, want float64) string {
	target := strconv.FormatFloat(math.Round(want*100)/100, 'f', -1, 64)
	switch {
	case math.IsNaN(got):
		return ""
	case math.IsNaN(want):
		return ThreeDigits(got) + "x"
	case got < want:
		return fmt.Sprintf("%sx (%sx%s)", ThreeDigits(got), target, Missed)
	}
	return fmt.Sprintf("%sx (%sx)", ThreeDigits(got), target)
}

// Limit formats a target that is not a ratio.
func Limit(limit string, met bool) string {
	if met {
		return Under + limit
	}
	return Under + limit + Missed
}

// Markdown returns a table without its empty columns, or nothing if it has no rows.
func Markdown(header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var text strings.Builder
	for _, line := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		text.WriteString("\n|")
		for column, cell := range line {
			if slices.ContainsFunc(rows, func(row []string) bool { return row[column] != "" }) {
				text.WriteString(" " + cell + " |")
			}
		}
	}
	return text.String() + "\n"
}

// DescribeMachine names the processor, the system and the release of Go.
func DescribeMachine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			model = strings.TrimSpace(value)
		}
	}
	return fmt.Sprintf("%d cores (%s), %s, %s", runtime.NumCPU(), model, runtime.GOOS, runtime.Version())
}
