package model

import "time"

// A Fault is a way in which a model fails. Each dialect gives it its vendor's form.
type Fault string

// The faults.
const (
	// CutOff says [Unfinished], and ends at the limit on output.
	CutOff Fault = "cut off"
	// Refusal says [Unfinished], and is ended by the vendor's filter.
	Refusal Fault = "refusal"
	// Overflow finds the conversation too long.
	Overflow Fault = "overflow"
	// BadKey is status 401, or what the vendor has instead.
	BadKey Fault = "bad key"
	// RateLimit is a 429 that soon passes.
	RateLimit Fault = "rate limit"
	// UsageLimit is a 429 for an allowance that is used up: see [Model.ResetAt].
	UsageLimit Fault = "usage limit"
	// ServerError is status 500.
	ServerError Fault = "server error"
	// Overloaded is status 503, or what the vendor has instead.
	Overloaded Fault = "overloaded"
	// UnknownModel is status 404.
	UnknownModel Fault = "unknown model"
	// Unreachable drops the connection.
	Unreachable Fault = "unreachable"
	// Silent keeps the connection, and answers only when the test ends the outage.
	Silent Fault = "silent"
)

// Unfinished is the text of a reply that is cut off or refused.
const Unfinished = "The first half"

// An outage says which calls fail, and how.
type outage struct {
	fault Fault
	// calls is how many are yet to fail, or negative for all.
	calls int
	// model is the only one that fails, if it is set.
	model   string
	resetAt time.Time
	// stalls makes the calls after the last one Silent.
	stalls bool
	// over is closed when another outage, or none, takes its place.
	over chan struct{}
}

// Fail makes every call fail until [Model.Recover].
func (m *Model) Fail(fault Fault) { m.begin(outage{fault: fault, calls: -1}) }

// FailNext makes the next n calls fail. Asides neither fail nor count.
func (m *Model) FailNext(n int, fault Fault) { m.begin(outage{fault: fault, calls: n}) }

// Stumble makes the next call fail, and keeps the retry waiting until [Model.Recover].
func (m *Model) Stumble(fault Fault) { m.begin(outage{fault: fault, calls: 1, stalls: true}) }

// Lack makes every call for the named model fail as [UnknownModel], until [Model.Recover].
func (m *Model) Lack(name string) { m.begin(outage{fault: UnknownModel, calls: -1, model: name}) }

// Recover ends any failing.
func (m *Model) Recover() { m.begin(outage{}) }

// ResetAt is when the latest [UsageLimit] says that it ends, where the vendor says so.
// It is two hours after the limit began.
func (m *Model) ResetAt() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.outage.resetAt
}

func (m *Model) begin(o outage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o.resetAt = m.outage.resetAt; o.fault == UsageLimit {
		o.resetAt = time.Now().Add(2 * time.Hour).Truncate(time.Minute)
	}
	if m.outage.over != nil {
		close(m.outage.over)
	}
	o.over = make(chan struct{})
	m.outage = o
}

// meet counts a call, and returns the zero outage if it is spared.
func (o *outage) meet(r Request) outage {
	// An aside has a short and harmless reply.
	aboutContent := o.fault == CutOff || o.fault == Refusal
	if o.calls == 0 || r.Aside && (o.calls > 0 || aboutContent) || o.model != "" && o.model != r.Model {
		return outage{}
	}
	met := *o
	if o.calls > 0 {
		o.calls--
	}
	if o.calls == 0 && o.stalls {
		o.fault, o.calls = Silent, -1
	}
	return met
}
