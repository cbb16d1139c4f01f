package main

import (
	"bytes"
	"fmt"
	"html"
	"strings"
)

// The chart has a background of its own, because a page's theme need not be the
// system's, which is all that an image can know.
const chartHead = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 380" width="880" height="380" role="img">
<title>The delay and the turns a second of Belay and of its alternatives</title>
<style>
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --other: #afb8c1; --belay: #0969da; font: 14px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --other: #59636e; --belay: #4493f8 } }
text { fill: var(--ink) } .faint { fill: var(--faint); font-size: 13px } .title { font-size: 16px; font-weight: 600 }
path { fill: var(--other) } path.belay { fill: var(--belay) } text.belay { font-weight: 700 }
</style>
<rect width="880" height="380" rx="8" fill="var(--paper)"/>
`

const (
	margin, firstColumn, columnWidth = 24, 240, 320
	firstRow, rowHeight, barHeight   = 70, 27, 18
	longestBar                       = 190
)

// A panel draws one figure of each contender.
type panel struct {
	title, hint string
	figure      func(contender) float64
	label       func(contender) string
}

var panels = []panel{
	{
		"From a send to the agent's prompt", "p50 in ms, with p99 in brackets; less is better",
		func(c contender) float64 { return c.P50 },
		func(c contender) string { return fmt.Sprintf("%s (%s)", spell(c.P50), spell(c.P99)) },
	},
	{
		"Turns a second on 64 threads", "more is better; a pointed bar runs off the scale",
		func(c contender) float64 { return c.Turns },
		func(c contender) string { return spell(c.Turns) },
	},
}

type canvas struct{ bytes.Buffer }

func (c *canvas) text(x, y int, class, text string) {
	fmt.Fprintf(c, "<text x=\"%d\" y=\"%d\" class=%q>%s</text>\n", x, y, class, html.EscapeString(text))
}

// draw needs every contender, in the order in which judge puts them.
func draw(r *report) []byte {
	var c canvas
	fmt.Fprint(&c, chartHead)
	for row, one := range r.Contenders {
		c.text(margin, firstRow+row*rowHeight+14, one.class(), one.Title)
	}
	for column, p := range panels {
		p.draw(&c, firstColumn+column*columnWidth, r.Contenders)
	}
	c.text(margin, 340, "faint", r.Note)
	c.text(margin, 360, "faint", "An agent driven directly stores nothing. "+r.Machine)
	fmt.Fprintln(&c, "</svg>")
	return c.Bytes()
}

func (c contender) class() string {
	class, _, _ := strings.Cut(c.Name, "-")
	return class
}

func (p panel) draw(c *canvas, x int, all []contender) {
	c.text(x, 36, "title", p.title)
	c.text(x, 56, "faint", p.hint)

	var most float64
	for _, one := range all {
		if one.Name != "direct" { // It would dwarf those that store something.
			most = max(most, p.figure(one))
		}
	}
	for row, one := range all {
		y := firstRow + row*rowHeight
		length, point := max(1, int(longestBar*p.figure(one)/most)), 0
		if length > longestBar {
			length, point = longestBar+20, 12
		}
		fmt.Fprintf(c, "<path class=%q d=\"M%d %dh%dl%d %dl%d %dH%dz\"/>\n", one.class(), x, y, length, point, barHeight/2, -point, barHeight/2, x)
		c.text(x+length+point+8, y+14, one.class(), p.label(one))
	}
}
