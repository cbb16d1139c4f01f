package contracts

import "strings"

// Streams.
const (
	StreamInbox    = "BELAY_INBOX"
	StreamEvents   = "BELAY_EVENTS"
	StreamRuns     = "BELAY_RUNS"
	StreamRequests = "BELAY_REQUESTS"
	StreamDead     = "BELAY_DEAD"
	StreamRedacted = "BELAY_REDACTED"
)

// Key-value buckets that operators read. Their values are JSON.
const (
	BucketStops  = "belay_stops"  // StopMarker, by project.thread
	BucketLeases = "belay_leases" // Lease, by project.thread
	BucketNodes  = "belay_nodes"  // Node, by name, while it is alive
	BucketRoster = "belay_roster" // Node, by name, as it last joined
	BucketDrains = "belay_drains" // Drain, by node
)

// Headers.
const (
	// HeaderReplyTo, on a command, names an inbox for its receipt.
	HeaderReplyTo = "Belay-Reply-To"
	// HeaderRepeat, on a query, says that it was sent before with the same reply subject.
	HeaderRepeat = "Belay-Repeat"
	// HeaderEvents, on a commit, lists the types of its events.
	HeaderEvents = "Belay-Events"
	// HeaderSubject, on a dead letter, is the subject that it was sent to.
	HeaderSubject = "Belay-Subject"
	// HeaderReason, on a dead letter, says what was wrong with it.
	HeaderReason = "Belay-Reason"
)

// Verb is the last token of a subject: what is asked for.
type Verb string

// Verbs that change a thread.
const (
	VerbSend    Verb = "send"
	VerbStop    Verb = "stop"
	VerbPromote Verb = "promote"
	VerbRemove  Verb = "remove"
	VerbEdit    Verb = "edit"
	VerbMove    Verb = "move"
	VerbAnswer  Verb = "answer"
	VerbResume  Verb = "resume"
	VerbRecover Verb = "recover"

	VerbSchedule   Verb = "schedule"
	VerbUnschedule Verb = "unschedule"

	VerbFork      Verb = "fork"
	VerbRewind    Verb = "rewind"
	VerbSave      Verb = "save"
	VerbArchive   Verb = "archive"
	VerbUnarchive Verb = "unarchive"
	VerbDelete    Verb = "delete"
	VerbRedact    Verb = "redact"
)

// Verbs that read a thread.
const (
	VerbGet        Verb = "get"
	VerbEvents     Verb = "events"
	VerbSchedules  Verb = "schedules"
	VerbChanges    Verb = "changes"
	VerbCheckpoint Verb = "checkpoint"
)

// VerbStore creates the project's BlobBucket, for a sender who may create no stream.
// The thread need not exist.
const VerbStore Verb = "store"

// Verbs about a whole project.
const (
	VerbThreads  Verb = "threads"
	VerbRequests Verb = "requests"
	VerbAudit    Verb = "audit"
	VerbGrants   Verb = "grants"
	VerbRevoke   Verb = "revoke"
	VerbPolicy   Verb = "policy"
	VerbSearch   Verb = "search"
	VerbUsage    Verb = "usage"
)

// CommandSubject stores a command, even while every service is down.
func CommandSubject(r Ref, v Verb) string { return "belay.cmd." + r.String() + "." + string(v) }

// APISubject answers a request about one thread.
func APISubject(r Ref, v Verb) string { return "belay.api." + r.String() + "." + string(v) }

// ProjectSubject answers a request about a whole project.
func ProjectSubject(project string, v Verb) string {
	return "belay.project." + project + "." + string(v)
}

// EventsSubject is a family's journal in StreamEvents.
func EventsSubject(r Ref) string { return "belay.events." + r.String() }

// LiveSubject carries each commit once it is stored, for plain subscribers.
func LiveSubject(r Ref) string { return "belay.live." + r.String() }

// ReplyPrefix starts the inboxes that belong to a project.
func ReplyPrefix(project string) string { return "belay.reply." + project }

// BlobBucket is the object store for a project's attachments, large outputs and checkpoints.
func BlobBucket(project string) string { return "belay_blobs_" + project }

// ProjectConsumer is the durable consumer of its journals that an admin can make for a project.
func ProjectConsumer(project string) string { return "project-" + project }

// MayReply reports whether a project may have a reply sent to subject. Services
// can publish where their callers cannot, so they answer to inboxes alone.
func MayReply(project, subject string) bool {
	// The server puts _R_ in place of an inbox in another account.
	if !strings.HasPrefix(subject, "_INBOX.") && !strings.HasPrefix(subject, "_R_.") && !strings.HasPrefix(subject, ReplyPrefix(project)+".") {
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
