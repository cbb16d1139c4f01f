package observe

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/text/currency"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/monitor"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wording"
)

type metrics struct {
	commands, runs, failures, waits, stops, calls, requests, unsaved *prometheus.CounterVec
	tokens, cost, partial                                            *prometheus.CounterVec
	start, stop                                                      prometheus.Histogram
}

// newMetrics registers the counters and histograms.
//
// These come from the replica that wrote the commit, so sum them. A retry, a redelivery or a rebuild counts
// nothing twice, and a commit whose acknowledgement is lost is not counted at all.
//
//   - A command that cannot be read and has no legible id is only a dead letter. A failure of no known cause is
//     `unknown`.
//   - A token's `direction` is `input`, `output`, `cache_read`, `cache_write` or `thought`, and the currency `XXX`
//     is any without an ISO code. While partial usage rises, tokens and cost are lower bounds.
//   - An unsaved checkpoint's cause is `failed` or `omitted`. One that repeats the last is not counted again.
//   - The time to start covers the wait for a node, the workspace and the agent's start, but not the thread's
//     queue.
func newMetrics(to *monitor.Monitor) *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		to.Register(c)
		return c
	}
	histogram := func(name, help string) prometheus.Histogram {
		buckets := []float64{.01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900}
		h := prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
		to.Register(h)
		return h
	}
	m := &metrics{
		commands: counter("belay_commands_total",
			"Commands decided. The result is accepted, or a refusal's code.", "verb", "result"),
		runs:     counter("belay_runs_total", "Runs that ended.", "outcome"),
		failures: counter("belay_run_failures_total", "Runs that failed.", "cause"),
		waits:    counter("belay_model_waits_total", "Times that a turn said it waits on its model.", "cause"),
		stops:    counter("belay_stops_total", "Stops that settled.", "outcome"),
		calls:    counter("belay_tool_calls_total", "Tool calls that ended.", "outcome"),
		requests: counter("belay_requests_total", "Requests that were settled.", "outcome"),
		tokens:   counter("belay_tokens_total", "Tokens that agents reported.", "direction"),
		cost:     counter("belay_cost_total", "Cost that agents reported.", "currency"),
		partial: counter(
			"belay_partial_usage_total", "Reports and runs for which the model may have billed more than is counted."),
		unsaved: counter("belay_unsaved_checkpoints_total", "Checkpoints that failed, or that omitted files.", "cause"),
		start:   histogram("belay_run_start_seconds", "From the dispatch of a run until its agent is given the prompt."),
		stop: histogram("belay_stop_seconds",
			"From the acceptance of a Stop until it settles, if it had anything to stop."),
	}
	startAtZero(m.runs, contracts.RunCompleted, contracts.RunFailed, contracts.RunStopped, contracts.RunRestarted,
		contracts.RunPaused, contracts.RunAbandoned)
	startAtZero(m.stops, contracts.StopStopped, contracts.StopNotRunning, contracts.StopFailed)
	startAtZero(m.calls, toolOutcomes...)
	startAtZero(m.requests, contracts.RequestAllowed, contracts.RequestDenied, contracts.RequestAnswered,
		contracts.RequestCancelled, contracts.RequestExpired)
	startAtZero(m.failures, causes...)
	startAtZero(m.waits, causes...)
	startAtZero(m.cost, "USD")
	m.bill(contracts.Usage{})
	m.partial.WithLabelValues()
	startAtZero(m.unsaved, "failed", "omitted")
	return m
}

var toolOutcomes = []contracts.ToolOutcome{
	contracts.ToolCompleted, contracts.ToolFailed, contracts.ToolDenied, contracts.ToolNotExecuted,
	contracts.ToolInterrupted, contracts.ToolUnknown,
}

const unknownCause contracts.Cause = "unknown"

var causes = []contracts.Cause{
	contracts.CauseCutOff, contracts.CauseRefused, contracts.CauseContextFull, contracts.CauseLogin,
	contracts.CauseRateLimit,
	contracts.CauseUsageLimit, contracts.CauseModelUnreachable, contracts.CauseUnsupported, contracts.CauseBarred,
	unknownCause,
}

// startAtZero lets Prometheus see a counter's first increase.
func startAtZero[Label ~string](counter *prometheus.CounterVec, labels ...Label) {
	for _, label := range labels {
		counter.WithLabelValues(string(label))
	}
}

func (m *metrics) count(events []contracts.Event) {
	for _, e := range events {
		switch data := e.Data.(type) {
		case *contracts.RunEnded:
			m.runs.WithLabelValues(string(data.Outcome)).Inc()
			if data.Outcome == contracts.RunFailed {
				m.failures.WithLabelValues(oneOf(causes, data.Cause, unknownCause)).Inc()
			}
		case *contracts.ModelWaiting:
			m.waits.WithLabelValues(oneOf(causes, data.Cause, unknownCause)).Inc()
		case *contracts.StopSettled:
			m.stops.WithLabelValues(string(data.Outcome)).Inc()
		case *contracts.ToolEnded:
			m.calls.WithLabelValues(oneOf(toolOutcomes, data.Outcome, contracts.ToolUnknown)).Inc()
		case *contracts.RequestSettled:
			m.requests.WithLabelValues(string(data.Outcome)).Inc()
		case *contracts.CheckpointFailed:
			m.unsaved.WithLabelValues("failed").Inc()
		case *contracts.CheckpointTaken:
			if data.Omitted != "" {
				m.unsaved.WithLabelValues("omitted").Inc()
			}
		}
	}
}

func (m *metrics) bill(u contracts.Usage) {
	for _, tokens := range wording.Kinds(u) {
		m.tokens.WithLabelValues(strings.ReplaceAll(tokens.Kind, " ", "_")).Add(float64(tokens.Count))
	}
	for name, cost := range u.Cost {
		// An agent can make up any number of names. Those become XXX, ISO's code for no currency.
		unit, _ := currency.ParseISO(name)
		m.cost.WithLabelValues(unit.String()).Add(cost)
	}
	if u.Partial {
		m.partial.WithLabelValues().Inc()
	}
}

func (m *metrics) time(s thread.Span) {
	took := max(s.End.Time.Sub(s.Since).Seconds(), 0) // Two replicas' clocks may differ.
	switch data := s.End.Data.(type) {
	case *contracts.MessageDelivered, *contracts.RunContinued:
		m.start.Observe(took)
	case *contracts.StopSettled:
		if data.Outcome != contracts.StopNotRunning {
			m.stop.Observe(took)
		}
	}
}

// oneOf keeps a word that comes from an agent or a node among the known ones.
func oneOf[Word ~string](known []Word, word, otherwise Word) string {
	if slices.Contains(known, word) {
		return string(word)
	}
	return string(otherwise)
}
