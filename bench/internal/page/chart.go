package page

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart has a row for each row of the page that has a ratio, and a panel for each comparison. Sizes are in pixels.
const (
	panels      = 3
	margin      = 12
	labelWidth  = 320
	panelWidth  = 190
	axisWidth   = 140 // The rest of a panel holds the figures.
	rowHeight   = 15
	chartWidth  = 2*margin + labelWidth + panels*panelWidth
	leastRatio  = 0.25
	mostRatio   = 64.0
	labelLength = 58 // In characters.
)

// The chart has its own background, since a page's theme need not be the one that the browser prefers.
const chartStyle = `<style>
svg{--paper:#fff;--ink:#1f2328;--grid:#d8dee4;--met:#0969da;--missed:#bc4c00;--free:#8c959f}
@media (prefers-color-scheme:dark){svg{--paper:#0d1117;--ink:#e6edf3;--grid:#30363d;--met:#4493f8;--missed:#f0883e;--free:#6e7681}}
text{font:11px system-ui,sans-serif;fill:var(--ink)}
.title{font-weight:600;font-size:13px}.end{text-anchor:end}.scale{font-size:9px;text-anchor:middle}
.paper{fill:var(--paper)}.grid{fill:var(--grid)}.ink{fill:var(--ink)}.met{fill:var(--met)}.missed{fill:var(--missed)}.free{fill:var(--free)}
</style>
`

// section is some rows whose panels have the same names.
type section struct {
	title string
	names [panels]string
	rows  [][panels]cell
}

// sections starts a new one wherever a panel's comparison changes.
func (p Part) sections() (all []*section) {
	for _, row := range p.rows() {
		placed, ok := place(row)
		if !ok {
			continue
		}
		if all == nil {
			all = []*section{{title: p.Title}}
		} else if !all[len(all)-1].fits(placed) {
			all = append(all, &section{})
		}
		all[len(all)-1].add(placed)
	}
	return all
}

// place gives each of a row's ratios a panel. The three comparisons with Kafka always have the same ones.
func place(row []cell) (placed [panels]cell, ok bool) {
	next := 0
	for _, c := range row {
		if _, _, isRatio := c.ratio(); isRatio && next < panels {
			next = max(next, slices.Index([]string{"Defaults", "Cached", "Synced"}, c.column))
			placed[next] = c
			next++
		}
	}
	return placed, next > 0
}

func (s *section) fits(row [panels]cell) bool {
	for i, c := range row {
		if c.column != "" && s.names[i] != "" && c.column != s.names[i] {
			return false
		}
	}
	return true
}

func (s *section) add(row [panels]cell) {
	s.rows = append(s.rows, row)
	for i, c := range row {
		if c.column != "" {
			s.names[i] = c.column
		}
	}
}

// canvas is drawn from the top down.
type canvas struct {
	strings.Builder
	y float64 // The baseline of the current line.
}

func (c *canvas) text(class string, x float64, text string) {
	fmt.Fprintf(c, "<text class=%q x=\"%.1f\" y=\"%g\">%s</text>\n", class, x, c.y, html.EscapeString(text))
}

// box draws between two places on the x axis, from above the baseline downwards.
func (c *canvas) box(class string, from, to, above, height float64) {
	fmt.Fprintf(c, "<rect class=%q x=\"%.1f\" y=\"%g\" width=\"%.1f\" height=\"%g\"/>\n", class, min(from, to), c.y-above, math.Abs(to-from), height)
}

// at returns where a ratio lies in a panel. One beyond the axis lies at its end.
func at(panel int, ratio float64) float64 {
	along := math.Log(min(max(ratio, leastRatio), mostRatio)/leastRatio) / math.Log(mostRatio/leastRatio)
	return margin + labelWidth + float64(panel)*panelWidth + along*axisWidth
}

// chart returns every ratio of the parts as a bar from 1x, in SVG.
func chart(parts []Part) string {
	c := &canvas{y: 2 * margin}
	c.legend()
	for _, p := range parts {
		for _, s := range p.sections() {
			c.section(s)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]g" width="%[1]d" height="%[2]g" role="img">
<title>How many times better klamm does than its peers</title>
%s<rect class="paper" width="100%%" height="100%%" rx="6"/>
%s</svg>
`, chartWidth, c.y+margin, chartStyle, c)
}

func (c *canvas) legend() {
	const keyWidth, gap = 115, 6
	c.text("title", margin, "Times better than the peer")
	x := at(0, leastRatio)
	for _, key := range [][2]string{{"met", "Target met"}, {"missed", "Target missed"}, {"free", "No target"}} {
		c.box(key[0], x, x+margin, 8, 8)
		c.text("", x+margin+gap, key[1])
		x += keyWidth
	}
	c.target(x)
	c.text("", x+gap, "Target")
	c.text("end", chartWidth-margin, fmt.Sprintf("Log scale, cut at %gx", mostRatio))
}

func (c *canvas) target(x float64) { c.box("ink", x-1, x+1, 10, 12) }

func (c *canvas) section(s *section) {
	c.y += 2 * rowHeight
	c.text("title", margin, s.title)
	for panel, name := range s.names {
		if name != "" {
			c.axis(panel, name, len(s.rows))
		}
	}
	c.y += rowHeight
	for _, row := range s.rows {
		c.y += rowHeight
		var label []rune
		for panel, figure := range row {
			if figure.text != "" {
				label = []rune(strings.ReplaceAll(figure.row, "`", ""))
				c.bar(panel, figure)
			}
		}
		if len(label) > labelLength {
			label = append(label[:labelLength-1], '…')
		}
		c.text("end", labelWidth, string(label))
	}
}

func (c *canvas) axis(panel int, name string, rows int) {
	c.text("title", at(panel, leastRatio), name)
	c.y += rowHeight
	for ratio := leastRatio; ratio <= mostRatio; ratio *= 4 {
		x, class := at(panel, ratio), "grid"
		if ratio == 1 {
			class = "free"
		}
		c.text("scale", x, fmt.Sprintf("%gx", ratio))
		c.box(class, x-0.5, x+0.5, -3, float64(rows*rowHeight))
	}
	c.y -= rowHeight
}

func (c *canvas) bar(panel int, figure cell) {
	got, want, _ := figure.ratio()
	class, textClass := "met", ""
	if want == 0 {
		class = "free"
	} else if figure.missed() {
		class, textClass = "missed", "missed" // A near miss has hardly any bar.
	}
	c.box(class, at(panel, 1), at(panel, got), 8, 8)
	if want > 0 {
		c.target(at(panel, want))
	}
	ratio, _, _ := strings.Cut(figure.text, " ")
	c.text(textClass, at(panel, max(1, got, want))+5, ratio)
}
