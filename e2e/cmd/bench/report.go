package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"text/tabwriter"
)

const note = "Every write is synced. Temporal is its development server on SQLite, not a production cluster."

type report struct {
	Machine    string      `json:"machine"`
	Note       string      `json:"note"`
	Contenders []contender `json:"contenders"`
	Measures   []measure   `json:"measures"`
}

type contender struct {
	Name  string  `json:"name"`
	Title string  `json:"title"`
	P50   float64 `json:"p50_ms"`
	P99   float64 `json:"p99_ms"`
	Turns float64 `json:"turns_per_second"`
}

type measure struct {
	Name    string   `json:"name"`
	Figure  *float64 `json:"figure"`
	Unit    string   `json:"unit"`
	Target  *target  `json:"target,omitempty"`
	Verdict string   `json:"verdict,omitempty"`
}

func (r *report) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\n\n", r.Machine)
	if len(r.Contenders) > 0 {
		fmt.Fprintln(table, "CONTENDER\tSEND TO PROMPT, P50\tP99\tTURNS A SECOND")
		for _, c := range r.Contenders {
			fmt.Fprintf(table, "%s\t%s ms\t%s ms\t%s\n", c.Title, spell(c.P50), spell(c.P99), spell(c.Turns))
		}
		fmt.Fprintf(table, "%s\n\n", r.Note)
	}

	fmt.Fprintln(table, "MEASURE\tFIGURE\tTARGET\tVERDICT")
	verdicts := map[string]int{}
	for _, m := range r.Measures {
		var goal string
		if m.Target != nil {
			goal = fmt.Sprintf("%s %s %s", m.Target.Relation, spell(m.Target.Bound), m.Unit)
			verdicts[m.Verdict]++
		}
		if m.Figure != nil {
			fmt.Fprintf(table, "%s\t%s %s\t%s\t%s\n", m.Name, spell(*m.Figure), m.Unit, goal, m.Verdict)
		}
	}
	fmt.Fprintf(table, "\nTargets: %d %s, %d %s, %d %s. `make soak` has the hour of mixed load.\n",
		verdicts[met], met, verdicts[missed], missed, verdicts[unmeasured], unmeasured)
	return table.Flush()
}

// spell gives three digits or so, and never an exponent.
func spell(figure float64) string {
	scale := 100.0
	if size := math.Abs(figure); size >= 100 {
		scale = 1
	} else if size >= 10 {
		scale = 10
	}
	return strconv.FormatFloat(math.Round(figure*scale)/scale, 'f', -1, 64)
}
