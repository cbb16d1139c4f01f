package contracts

import (
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"
)

// The names that apply where none is given.
const (
	DefaultProject = "default"
	DefaultPool    = "default"
)

// OwnPrefix starts the ids of the messages and Stops that Belay makes itself. No
// command's id may.
const OwnPrefix = "belay:"

// Ref names a root thread, and with it the thread's family and journal.
type Ref struct {
	Project string `json:"project"`
	Thread  string `json:"thread"`
}

// String returns "project.thread", as in subjects and keys.
func (r Ref) String() string { return r.Project + "." + r.Thread }

// RefOf undoes Ref.String. Check says whether the result is sound.
func RefOf(id string) Ref {
	project, thread, _ := strings.Cut(id, ".")
	return Ref{Project: project, Thread: thread}
}

// Check refuses names that could not stand in a subject.
func (r Ref) Check() *Refusal {
	return firstOf(CheckName("project", r.Project), CheckName("thread", r.Thread))
}

// CheckName refuses a name that could not stand in a subject. What says whose
// name it is.
func CheckName(what, name string) *Refusal {
	foreign := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-'
	}
	if name == "" || len(name) > MaxName || strings.ContainsFunc(name, foreign) {
		return Refuse(CodeInvalid, "%q is no %s name: use 1 to %d of the letters A to Z, digits, _ and -",
			Abridge(name, MaxName+8), what, MaxName)
	}
	return nil
}

// checkLabel refuses free text that is too long, or more than a plain line.
func checkLabel(field, label string) *Refusal {
	switch {
	case len(label) > MaxLabel:
		return Refuse(CodeTooLarge, "%s has %d bytes: use at most %d", field, len(label), MaxLabel)
	case strings.ContainsFunc(label, unicode.IsControl):
		return Refuse(CodeInvalid, "%s has a line break or a control character: use one plain line", field)
	}
	return nil
}

// Abridge returns text if it fits in size bytes, and otherwise as much of its
// beginning as fits together with an ellipsis.
func Abridge(text string, size int) string {
	const ellipsis = "…"
	if len(text) <= size {
		return text
	}
	end := max(size-len(ellipsis), 0)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}

// Streams.
const (
	// StreamInbox has the stored input that is not yet decided.
	StreamInbox = "BELAY_INBOX"
	// StreamEvents has the journals. All work and every list follows from them.
	StreamEvents = "BELAY_EVENTS"
	// StreamRuns has the work for nodes and for erasures, each item until it is done.
	StreamRuns = "BELAY_RUNS"
	// StreamRequests has the requests that approval is yet to screen.
	StreamRequests = "BELAY_REQUESTS"
	// StreamDead has the dead letters, such as a command that cannot be read or names no thread.
	StreamDead = "BELAY_DEAD"
	// StreamRedacted has the commits that a redaction took out of the journals, without their texts.
	StreamRedacted = "BELAY_REDACTED"
)

// Key-value buckets that operators read. Their values are JSON.
const (
	// BucketStops has the marker of each Stop, by project.thread, with .child added for a child's.
	BucketStops = "belay_stops"
	// BucketLeases has each Lease, by the same keys.
	BucketLeases = "belay_leases"
	// BucketNodes has each Node that is alive, by name.
	BucketNodes = "belay_nodes"
	// BucketRoster has each Node as it last joined, by name.
	BucketRoster = "belay_roster"
	// BucketDrains has each Drain, by node.
	BucketDrains = "belay_drains"
)

// Headers.
const (
	// HeaderReplyTo is the inbox for a command's receipt.
	HeaderReplyTo = "Belay-Reply-To"
	// HeaderRepeat is "true" if a query was sent before with the same reply subject, which must
	// serve for nothing else. A replica that is still working on the query then ignores the repeat.
	HeaderRepeat = "Belay-Repeat"
	// HeaderEvents has the types of a commit's events.
	HeaderEvents = "Belay-Events"
	// HeaderSubject is the subject that a dead letter was sent to.
	HeaderSubject = "Belay-Subject"
	// HeaderReason is what was wrong with a dead letter.
	HeaderReason = "Belay-Reason"
)

// CommandSubject stores a command, even while every service is down. HeaderReplyTo names an
// inbox for the receipt.
func CommandSubject(r Ref, v Verb) string { return "belay.cmd." + r.String() + "." + string(v) }

// APISubject answers a command or a query about one thread, as the micro service "belay". A command
// is answered sooner here, as it is not stored first: repeat it with its id if no receipt comes.
// A bad subject, an unknown verb and an oversized body are refused at once, and leave no dead letter.
func APISubject(r Ref, v Verb) string { return "belay.api." + r.String() + "." + string(v) }

// ProjectSubject answers a query about a whole project.
func ProjectSubject(project string, v Verb) string {
	return "belay.project." + project + "." + string(v)
}

// EventsSubject is a family's journal in StreamEvents.
func EventsSubject(r Ref) string { return "belay.events." + r.String() }

// LiveSubject carries each commit once it is stored, for plain subscribers. One that sees a
// gap fills it with the query VerbEvents.
func LiveSubject(r Ref) string { return "belay.live." + r.String() }

// ReplyPrefix starts the inboxes that belong to a project. Replies go only under it and to `_INBOX.>`.
func ReplyPrefix(project string) string { return "belay.reply." + project }

// BlobBucket is the object store for a project's attachments, large outputs and checkpoints.
func BlobBucket(project string) string { return "belay_blobs_" + project }

// ProjectConsumer is the durable consumer of its journals that an admin can make for a project.
func ProjectConsumer(project string) string { return "project-" + project }

// MayReply reports whether a project may have a reply sent to subject. Services
// can publish where their callers cannot, so they answer to inboxes alone.
func MayReply(project, subject string) bool {
	// The server puts _R_ in place of an inbox in another account.
	isInbox := strings.HasPrefix(subject, "_INBOX.") || strings.HasPrefix(subject, "_R_.")
	if !isInbox && !strings.HasPrefix(subject, ReplyPrefix(project)+".") {
		return false
	}
	// The server drops a connection that sends it an overlong subject.
	const longest = 1024
	if len(subject) > longest {
		return false
	}
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r == '*' || r == '>' }) {
			return false
		}
	}
	return true
}

// HeaderTraceparent has the W3C trace context of a command. It is no part of the
// command's meaning: a retry may have another.
const HeaderTraceparent = "traceparent"

// Version 00 ends after its flags. A later one may go on.
var traceparentForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-|$)`)
})

// Traceparent returns the value of a HeaderTraceparent in the form of version 00,
// or "" if it is not valid.
func Traceparent(header string) string {
	if header == "" {
		return ""
	}
	parts := traceparentForm().FindStringSubmatch(strings.TrimSpace(header))
	if parts == nil {
		return ""
	}
	version, trace, parent, flags, more := parts[1], parts[2], parts[3], parts[4], parts[5] != ""
	if version == "ff" || version == "00" && more || strings.Trim(trace, "0") == "" || strings.Trim(parent, "0") == "" {
		return ""
	}
	return "00-" + trace + "-" + parent + "-" + flags
}

// Node describes an execution service, in BucketNodes and BucketRoster.
type Node struct {
	Name string `json:"node"`
	// Incarnation is new each time that the service starts.
	Incarnation     string      `json:"incarnation"`
	Pool            string      `json:"pool"`
	Isolation       Proof       `json:"isolation"`
	Environments    int         `json:"environments"`
	MaxEnvironments int         `json:"max_environments"`
	Agents          []AgentInfo `json:"agents"`
	StartedAt       time.Time   `json:"started_at"`
	// Draining is set while it takes no new threads.
	Draining bool `json:"draining,omitempty"`
}

// AgentInfo describes an agent that a node is set up for.
type AgentInfo struct {
	Name   string `json:"name"`
	Preset string `json:"preset,omitempty"`
	Model  string `json:"model,omitempty"`
	// Problem says what to install if the node cannot start the agent.
	Problem string `json:"problem,omitempty"`
}

// Lease is the sole right to have an environment for a thread. It never
// expires: only proof of a teardown, or an operator, removes it.
type Lease struct {
	Node        string    `json:"node"`
	Incarnation string    `json:"incarnation"`
	Epoch       uint64    `json:"epoch"`
	Since       time.Time `json:"since"`
}

// StopMarker stands for as long as a Stop waits for an environment.
type StopMarker struct {
	Ref
	Child string `json:"child,omitempty"`
	// Stop is the first Stop that waits.
	Stop  string    `json:"stop"`
	Run   string    `json:"run,omitempty"`
	Node  string    `json:"node"`
	Epoch uint64    `json:"epoch"`
	Since time.Time `json:"since"`
}

// Drain asks for a node's threads to go on elsewhere. It is kept in BucketDrains.
type Drain struct {
	Node string `json:"node"`
	Pool string `json:"pool"`
	// From is when they begin to move.
	From time.Time `json:"from"`
	// Shutdown is set if the node wrote it as it shut down. It then ends when the
	// node is back. Any other ends only when an operator says so.
	Shutdown bool `json:"shutdown,omitempty"`
}
