package main

import (
	"fmt"
	"math"
)

var syncs = []string{"always", "default"}

// contenders are named as in BenchmarkTurn, and then as for people.
var contenders = [][2]string{
	{"direct", "Agent driven directly"},
	{"floor", "JetStream hops alone"},
	{"belay", "Belay"},
	{"tuned-temporal", "Temporal, tuned"},
	{"temporal", "Temporal, as shipped"},
}

const (
	met        = "met"
	missed     = "missed"
	unmeasured = "not measured"
)

type target struct {
	Relation string  `json:"relation"`
	Bound    float64 `json:"bound"`
	holds    func(figure float64) bool
}

func under(bound float64) *target {
	return &target{"under", bound, func(figure float64) bool { return figure < bound }}
}

func atMost(bound float64) *target {
	return &target{"at most", bound, func(figure float64) bool { return figure <= bound }}
}

func atLeast(bound float64) *target {
	return &target{"at least", bound, func(figure float64) bool { return figure >= bound }}
}

// add gives the verdict on a figure. One without a target is there to explain another.
func (r *report) add(name, sync string, figure float64, unit string, t *target) {
	m := measure{Name: name, Sync: sync, Figure: &figure, Unit: unit, Target: t}
	switch {
	case math.IsNaN(figure) || math.IsInf(figure, 0):
		m.Figure, m.Verdict = nil, unmeasured
	case t == nil:
	case t.holds(figure):
		m.Verdict = met
	default:
		m.Verdict = missed
	}
	r.Measures = append(r.Measures, m)
}

func judge(in results) *report {
	r := &report{Machine: in.machine, Note: temporalNote, Contenders: []contender{}}
	for _, sync := range syncs {
		r.judgeTurns(in, sync)
		r.judgeStops(in, sync)
		r.judgeChunks(in, sync)
	}
	r.judgeRealTurns(in)
	r.judgeFootprint(in)
	r.judgeScale(in)
	return r
}

func (r *report) judgeTurns(in results, sync string) {
	of := func(contender, unit string) float64 { return in.figure("Turn/sync="+sync+"/"+contender, unit) }
	for _, c := range contenders {
		if p50, p99, turns := of(c[0], "p50-ms"), of(c[0], "p99-ms"), of(c[0], "turns/s"); !math.IsNaN(p50 + p99 + turns) {
			r.Contenders = append(r.Contenders, contender{c[0], c[1], sync, p50, p99, turns})
		}
	}
	against := func(other, unit string) float64 { return of("belay", unit) / of(other, unit) }
	for _, p := range []string{"p50", "p99"} {
		r.add("Send to prompt, "+p+", against the hops alone", sync, against("floor", p+"-ms"), "×", atMost(1.5))
		r.add("Send to prompt, "+p+", against tuned Temporal", sync, against("tuned-temporal", p+"-ms"), "×", atMost(1.0/3))
	}
	r.add("Turns a second, against the hops alone", sync, against("floor", "turns/s"), "×", atLeast(0.5))
	r.add("Turns a second, against tuned Temporal", sync, against("tuned-temporal", "turns/s"), "×", atLeast(6))
}

func (r *report) judgeStops(in results, sync string) {
	idle, loaded := in.figure("Stop/sync="+sync+"/idle", "p50-ms"), in.figure("Stop/sync="+sync+"/loaded", "p50-ms")
	r.add("Stop to settled, p50", sync, idle, "ms", under(25))
	r.add("Stop to settled under full load, p50", sync, loaded, "ms", atMost(50))
	r.add("Stop to settled under full load, against idle", sync, loaded/idle, "×", nil)
}

func (r *report) judgeChunks(in results, sync string) {
	of := func(unit string) float64 { return in.figure("Chunks/sync="+sync, unit) }
	r.add("Chunk to watcher, p50", sync, of("p50-ms"), "ms", nil)
	r.add("Chunk to watcher, p99", sync, of("p99-ms"), "ms", under(50))
	// The delay means little if the agents were held back.
	r.add("Chunks streamed meanwhile", sync, of("chunks/s"), "a second", atLeast(0.95*200*50))
}

func (r *report) judgeRealTurns(in results) {
	for _, agent := range []string{"codex", "gemini"} {
		for _, model := range [][2]string{{"instant", "answers at once"}, {"second", "takes 1 s"}} {
			belay, direct := in.figure("RealTurn/"+agent, "belay-"+model[0]+"-ms"), in.figure("RealTurn/"+agent, "direct-"+model[0]+"-ms")
			name := fmt.Sprintf("Warm turn of %s, model %s", agent, model[1])
			r.add(name+", directly", "", direct, "ms", nil)
			r.add(name+", added by Belay", "always", 100*(belay-direct)/direct, "%", atMost(5))
		}
	}
}

func (r *report) judgeFootprint(in results) {
	r.add("belay up, ready on a new folder", "always", in.figure("Up", "new-ms"), "ms", under(500))
	r.add("belay up, ready on an existing folder", "always", in.figure("Up", "existing-ms"), "ms", under(500))
	r.add("belay up, idle RSS", "always", in.figure("Up", "idle-RSS-MiB"), "MiB", under(60))
	r.add("belay up, idle share of a core", "always", in.figure("Up", "idle-CPU-%"), "%", under(1))
	r.add("Warm environment, PSS", "", in.figure("Environment", "PSS-MiB"), "MiB", under(8))
	r.add("Warm environment, RSS (shared pages counted again)", "", in.figure("Environment", "RSS-MiB"), "MiB", nil)
}

func (r *report) judgeScale(in results) {
	for _, more := range [][2]string{{"ManyThreads", "threads"}, {"LongHistory", "history"}} {
		for _, cost := range [][2]string{{"command-ms", "command latency"}, {"cold-ms", "cold load"}, {"memory-MiB", "services' memory"}} {
			ratio := in.figure(more[0], "large-"+cost[0]) / in.figure(more[0], "small-"+cost[0])
			r.add("Ten times the "+more[1]+", "+cost[1], "default", ratio, "×", atMost(1.5))
		}
	}
}
