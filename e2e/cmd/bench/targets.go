package main

import (
	"fmt"
	"math"
)

// contenders are named as in BenchmarkTurn, and then as for people.
var contenders = [][2]string{
	{"direct", "Agent driven directly"},
	{"floor", "Three commits alone"},
	{"belay", "Belay, by belay.api"},
	{"belay-cmd", "Belay, by belay.cmd"},
	{"tuned-restate", "Restate, tuned"},
	{"restate", "Restate, as shipped"},
	{"temporal", "Temporal, tuned"},
	{"floor-cluster", "Three commits, three servers"},
	{"belay-cluster", "Belay, three servers"},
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
func (r *report) add(name string, figure float64, unit string, t *target) {
	m := measure{Name: name, Figure: &figure, Unit: unit, Target: t}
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
	r := &report{Machine: in.machine, Note: note, Contenders: []contender{}}
	r.judgeTurns(in)
	r.judgeStops(in)
	r.judgeScale(in)
	r.judgeChunks(in)
	r.judgeRealTurns(in)
	r.judgeFootprint(in)
	r.judgeSandbox(in)
	return r
}

func (r *report) judgeTurns(in results) {
	of := func(contender, unit string) float64 { return in.figure("Turn/"+contender, unit) }
	for _, c := range contenders {
		if p50, p99, turns := of(c[0], "p50-ms"), of(c[0], "p99-ms"), of(c[0], "turns/s"); !math.IsNaN(p50 + p99 + turns) {
			r.Contenders = append(r.Contenders, contender{c[0], c[1], p50, p99, turns})
		}
	}
	// Restate's figure is the better of its two, each time.
	mostTurns := max(of("restate", "turns/s"), of("tuned-restate", "turns/s"))
	r.add("Turns a second, against Restate", of("belay", "turns/s")/mostTurns, "×", atLeast(1))
	for _, p := range []string{"p50", "p99"} {
		leastDelay := min(of("restate", p+"-ms"), of("tuned-restate", p+"-ms"))
		r.add("Send to prompt, "+p+", against Restate", of("belay", p+"-ms")/leastDelay, "×", atMost(1))
	}
	r.add("Turns a second, against three commits alone", of("belay", "turns/s")/of("floor", "turns/s"), "×", nil)
	r.add("Send to prompt, p50, against three commits alone", of("belay", "p50-ms")/of("floor", "p50-ms"), "×", nil)

	verdict := in.figure("Verdict", "p50-ms")
	r.add("A rule's verdict, p50", verdict, "ms", nil)
	r.add("A rule's verdict, against a send", verdict/of("belay", "p50-ms"), "×", atMost(2))
}

func (r *report) judgeStops(in results) {
	of := func(benchmark string) float64 { return in.figure(benchmark, "p50-ms") }
	idle, one := of("Stop/idle"), of("StopFamily/size=1")
	r.add("Stop to settled, p50", idle, "ms", under(25))
	r.add("Stop under full load, against idle", of("Stop/loaded")/idle, "×", atMost(2))
	r.add("Stop beside a fork, against idle", of("Stop/fork")/idle, "×", atMost(2))
	r.add("Stop of a family of one, p50", one, "ms", nil)
	r.add("Stop of a family of 50, against one", of("StopFamily/size=50")/one, "×", atMost(5))
}

func (r *report) judgeScale(in results) {
	for _, more := range []struct {
		benchmark, what string
		coldBound       float64
	}{{"ManyThreads", "threads", 2}, {"LongHistory", "history", 1.5}} {
		growth := func(unit string) float64 {
			return in.figure(more.benchmark, "large-"+unit) / in.figure(more.benchmark, "small-"+unit)
		}
		name := "Ten times the " + more.what
		r.add(name+", cold load", growth("cold-ms"), "×", atMost(more.coldBound))
		r.add(name+", command latency", growth("command-ms"), "×", atMost(1.5))
		r.add(name+", services' memory", growth("memory-MiB"), "×", atMost(1.5))
	}
}

func (r *report) judgeChunks(in results) {
	r.add("Chunk to watcher, p50", in.figure("Chunks", "p50-ms"), "ms", nil)
	r.add("Chunk to watcher, p99", in.figure("Chunks", "p99-ms"), "ms", under(50))
	// The delay means little if the agents were held back.
	r.add("Chunks streamed meanwhile", in.figure("Chunks", "chunks/s"), "a second", atLeast(0.95*200*50))
}

func (r *report) judgeRealTurns(in results) {
	for _, agent := range []string{"codex", "gemini"} {
		for _, model := range [][2]string{{"instant", "answers at once"}, {"second", "takes 1 s"}} {
			belay, direct := in.figure("RealTurn/"+agent, "belay-"+model[0]+"-ms"), in.figure("RealTurn/"+agent, "direct-"+model[0]+"-ms")
			name := fmt.Sprintf("Warm turn of %s, model %s", agent, model[1])
			r.add(name+", directly", direct, "ms", nil)
			r.add(name+", added by Belay", 100*(belay-direct)/direct, "%", atMost(5))
		}
	}
}

func (r *report) judgeFootprint(in results) {
	r.add("belay up, ready on a new folder", in.figure("Up", "new-ms"), "ms", under(500))
	r.add("belay up, ready on an existing folder", in.figure("Up", "existing-ms"), "ms", under(500))
	r.add("belay up, idle RSS", in.figure("Up", "idle-RSS-MiB"), "MiB", under(60))
	r.add("belay up, idle share of a core", in.figure("Up", "idle-CPU-%"), "%", under(1))
	r.add("Warm environment, PSS", in.figure("Environment", "PSS-MiB"), "MiB", under(8))
	r.add("Warm environment, RSS (shared pages counted again)", in.figure("Environment", "RSS-MiB"), "MiB", nil)
}

func (r *report) judgeSandbox(in results) {
	added := func(benchmark string) float64 {
		return in.figure(benchmark, "walled-ms") - in.figure(benchmark, "open-ms")
	}
	r.add("The sandbox adds to a cold start", added("SandboxStart"), "ms", under(40))
	r.add("The sandbox adds to a model call", added("SandboxModelCall"), "ms", under(1))
	r.add("The sandbox adds to a build", 100*added("SandboxBuild")/in.figure("SandboxBuild", "open-ms"), "%", atMost(5))
}
