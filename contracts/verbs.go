package contracts

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Verb is the last token of a subject: what is asked for.
type Verb string

// The commands, which change a thread.
const (
	VerbSend       Verb = "send"
	VerbStop       Verb = "stop"
	VerbPromote    Verb = "promote"
	VerbRemove     Verb = "remove"
	VerbEdit       Verb = "edit"
	VerbMove       Verb = "move"
	VerbAnswer     Verb = "answer"
	VerbResume     Verb = "resume"
	VerbRecover    Verb = "recover"
	VerbSchedule   Verb = "schedule"
	VerbUnschedule Verb = "unschedule"
	VerbFork       Verb = "fork"
	VerbRewind     Verb = "rewind"
	VerbSave       Verb = "save"
	VerbArchive    Verb = "archive"
	VerbUnarchive  Verb = "unarchive"
	VerbDelete     Verb = "delete"
	VerbRedact     Verb = "redact"
)

// The queries, which are answered at once and never journaled.
const (
	VerbGet        Verb = "get"
	VerbEvents     Verb = "events"
	VerbOutcome    Verb = "outcome"
	VerbSchedules  Verb = "schedules"
	VerbChanges    Verb = "changes"
	VerbCheckpoint Verb = "checkpoint"
	VerbStore      Verb = "store"
	VerbThreads    Verb = "threads"
	VerbRequests   Verb = "requests"
	VerbAudit      Verb = "audit"
	VerbSearch     Verb = "search"
	VerbUsage      Verb = "usage"
	VerbGrants     Verb = "grants"
	VerbRevoke     Verb = "revoke"
	VerbPolicy     Verb = "policy"
)

// verbs is the one table of verbs. ParseCommand, the rights on NATS, the HTTP routes, the
// schemas and the reference all follow from it. A new command takes a constant above, a row
// here, and a struct below that embeds Header and has a Verb method.
var verbs = []VerbSpec{
	command[Send](OnThread, RoleSender, "Give the agent a message. The first one creates the thread"),
	command[Stop](OnThread, RoleSender, "End the run and every process of the agent, and hold the queue"),
	command[Promote](OnThread, RoleSender, "Steer with a queued message"),
	command[Remove](OnThread, RoleSender, "Take a message out of the queue"),
	command[Edit](OnThread, RoleSender, "Replace the text of a queued message"),
	command[Move](OnThread, RoleSender, "Put a queued message before another, or last"),
	command[Answer](OnThread, RoleApprover, "Settle a request"),
	command[Resume](OnThread, RoleSender, "Release the hold on the queue"),
	command[Recover](OnThread, RoleAdmin, "Lift a quarantine, on your word that the agent is dead"),
	command[Schedule](OnThread, RoleSender, "Send a message later, or again and again"),
	command[Unschedule](OnThread, RoleSender, "End a schedule"),
	command[Fork](OnFamily, RoleSender, "Create this thread from another's files and conversation at the end of a run"),
	command[Rewind](OnFamily, RoleSender, "Take the files and the conversation back to the end of a run, or undo that"),
	command[Save](OnFamily, RoleSender, "Take a checkpoint of each folder now, and read it back"),
	command[Archive](OnFamily, RoleSender, "Put the thread away, and free its node's disk once its work is saved"),
	command[Unarchive](OnFamily, RoleSender, "Let an archived thread take commands again"),
	command[Delete](OnFamily, RoleAdmin, "Erase all of the thread but its name, audit and usage, for good"),
	command[Redact](OnFamily, RoleAdmin, "Erase a message or an output for good, and keep the thread"),

	query[Header, Thread](VerbGet, OnThread, RoleViewer, "The state of a thread, or of one of its children"),
	query[EventsQuery, EventPage](VerbEvents, OnFamily, RoleViewer, "A page of events"),
	query[OutcomeQuery, Outcome](VerbOutcome, OnFamily, RoleViewer,
		"Whether a message is finished, and how, and whether all that it left going is over"),
	query[none, ScheduleList](VerbSchedules, OnFamily, RoleViewer, "A thread's schedules"),
	query[ChangesQuery, Changes](VerbChanges, OnThread, RoleViewer, "The checkpoints between which files changed"),
	query[PartQuery, Part](VerbCheckpoint, OnFamily, RoleViewer, "A part of a checkpoint that stays on its node"),
	query[none, none](VerbStore, OnFamily, RoleSender,
		"Create the project's object store before an upload, if the sender may create no stream. The thread need not exist"),

	query[ThreadsQuery, ThreadPage](VerbThreads, OnProject, RoleViewer, "Threads, latest first"),
	query[ListQuery, RequestPage](VerbRequests, OnProject, RoleViewer, "Open requests, oldest first"),
	query[AuditQuery, AuditPage](VerbAudit, OnProject, RoleViewer, "Settled requests, oldest first"),
	query[ListQuery, SchedulePage](VerbSchedules, OnProject, RoleViewer, "The schedules of all threads"),
	query[SearchQuery, SearchPage](VerbSearch, OnProject, RoleViewer, "Passages that have all the words"),
	query[UsageQuery, ProjectUsage](VerbUsage, OnProject, RoleViewer, "The tokens and costs that agents have reported"),
	query[GrantsQuery, GrantPage](VerbGrants, OnProject, RoleViewer, "Remembered decisions, oldest first"),
	query[Revocation, Grant](VerbRevoke, OnProject, RoleApprover, "End a grant"),
	query[none, PolicyStatus](VerbPolicy, OnProject, RoleViewer, "The state of the approval rules"),
}

// VerbSpec is one row of the table of verbs.
type VerbSpec struct {
	Verb   Verb
	Target Target
	// Role is the least that may use the verb, over NATS and over HTTP.
	Role    Role
	Summary string
	// Body and Answer are structs, or nil for one that has no fields.
	Body, Answer reflect.Type
	// Command is set if the verb changes a thread. Its Answer is then a Receipt.
	Command bool
}

// Target is what a verb is about.
type Target int

// The targets.
const (
	// OnThread is a root thread, or the child that the body names.
	OnThread Target = iota
	// OnFamily is a root thread together with its children.
	OnFamily
	// OnProject is a whole project. Its subjects name no thread.
	OnProject
)

// Role is what someone may do in a project. Each includes those before it, and the
// zero value may do nothing.
type Role int

// The roles.
const (
	RoleViewer Role = iota + 1
	RoleSender
	RoleApprover
	RoleAdmin
)

var roleNames = []string{"nobody", "viewer", "sender", "approver", "admin"}

func (r Role) String() string { return roleNames[r] }

// RoleOf undoes Role.String. Any other name gives the zero value.
func RoleOf(name string) Role { return Role(max(slices.Index(roleNames, name), 0)) }

// Verbs returns the table of verbs.
func Verbs() []VerbSpec { return slices.Clone(verbs) }

// Subject returns where to send the verb as a request.
func (s VerbSpec) Subject(r Ref) string {
	if s.Target == OnProject {
		return ProjectSubject(r.Project, s.Verb)
	}
	return APISubject(r, s.Verb)
}

// CommandVerbs lists the verbs that change a thread.
func CommandVerbs() []Verb { return slices.Sorted(maps.Keys(CommandTypes())) }

// CommandTypes returns the struct of each command, for programs that describe the contract.
func CommandTypes() map[Verb]reflect.Type {
	types := map[Verb]reflect.Type{}
	for _, spec := range verbs {
		if spec.Command {
			types[spec.Verb] = spec.Body
		}
	}
	return types
}

// command makes the row for the command C.
func command[C any, P interface {
	*C
	Command
}](target Target, role Role, summary string) VerbSpec {
	spec := query[C, Receipt](P(new(C)).Verb(), target, role, summary)
	spec.Command = true
	return spec
}

// query makes the row for a query with the body B and the answer A.
func query[B, A any](verb Verb, target Target, role Role, summary string) VerbSpec {
	return VerbSpec{Verb: verb, Target: target, Role: role, Summary: summary, Body: typeOf[B](), Answer: typeOf[A]()}
}

// none is a body or an answer that has no fields.
type none struct{}

func typeOf[T any]() reflect.Type {
	if t := reflect.TypeFor[T](); t != reflect.TypeFor[none]() {
		return t
	}
	return nil
}

// Command is a request to change a thread.
type Command interface {
	Verb() Verb
	// Head returns the fields that every command has.
	Head() *Header
	// check normalises the command's own fields, and refuses bad ones.
	check() *Refusal
}

// Header holds the fields that every command has.
type Header struct {
	// ID makes a retry safe: the same id gets the first receipt again. Without one, each publish
	// is a new command. Nats-Msg-Id does not serve for this. It may not start with OwnPrefix.
	ID string `json:"id,omitempty"`
	// Actor is who sends the command, by the sender's own word.
	Actor  string `json:"actor,omitempty"`
	Origin Origin `json:"origin,omitempty"`
	// Child aims the command at a child of the thread.
	Child string `json:"child,omitempty"`
}

// Head returns h.
func (h *Header) Head() *Header { return h }

func (h *Header) checkHeader() *Refusal {
	fold(&h.Child)
	if strings.HasPrefix(h.ID, OwnPrefix) {
		return Refuse(CodeInvalid, "ids that start with %q are Belay's own: choose another", OwnPrefix)
	}
	return firstOf(
		checkLabel("id", h.ID),
		checkLabel("actor", h.Actor),
		checkLabel("child", h.Child),
		choose("origin", &h.Origin, OriginUser, OriginSystem, OriginAgent, OriginMCP, OriginSchedule),
	)
}

// check is that of a command which has no rules of its own.
func (*Header) check() *Refusal { return nil }

// Send gives the agent a message. The first one creates the thread, and needs an agent. Any
// may choose the agent, the model, the effort, plan mode and approvals. A later one may repeat the
// workspace, the pool and the tools, but not change them, and its title is ignored.
type Send struct {
	Header
	Text        string       `json:"text,omitempty"`
	Mode        Mode         `json:"mode,omitempty"`
	Attachments []Attachment `json:"attachments,omitempty"`
	Setup
	// Plan turns plan mode on or off.
	Plan *bool `json:"plan,omitempty"`
	// Approvals applies from this message on, to the thread and its children. A message with
	// the origin `agent` or `mcp` may only choose `ask`.
	Approvals Approvals `json:"approvals,omitempty"`
	// Tools are fixed by the first message.
	Tools []Tool `json:"tools,omitempty"`
}

// Verb returns VerbSend.
func (*Send) Verb() Verb { return VerbSend }

// Choice returns what the message says of the thread's Settings, or nil if nothing.
func (c *Send) Choice() *Choice {
	choice := Choice{Agent: c.Agent, Model: c.Model, Effort: c.Effort, Plan: c.Plan, Approvals: c.Approvals}
	if choice == (Choice{}) {
		return nil
	}
	return &choice
}

func (c *Send) check() *Refusal {
	if strings.TrimSpace(c.Text) == "" && len(c.Attachments) == 0 {
		return Refuse(CodeInvalid, `the message is empty: give it "text" or "attachments"`)
	}
	if len(c.Attachments) > MaxAttachments {
		return Refuse(CodeTooLarge, "the message has %d attachments: send at most %d", len(c.Attachments), MaxAttachments)
	}
	for _, a := range c.Attachments {
		no := firstOf(required("object", a.Object), checkLabel("name", a.Name), checkLabel("media_type", a.MediaType))
		if no != nil {
			return Refuse(no.Code, "in an attachment, %s", no.Detail)
		}
	}
	return firstOf(
		choose("mode", &c.Mode, ModeAuto, ModeQueue, ModeSteer, ModeRestart),
		c.checkSetup(),
		c.checkApprovals(&c.Approvals),
		checkTools(c.Tools),
	)
}

func (h *Header) checkApprovals(a *Approvals) *Refusal {
	if strings.TrimSpace(string(*a)) == "" {
		*a = ""
		return nil
	}
	if no := choose("approvals", a, AllApprovals...); no != nil {
		return no
	}
	fold(&h.Origin)
	if *a != ApprovalsAsk && (h.Origin == OriginAgent || h.Origin == OriginMCP) {
		return Refuse(CodeInvalid,
			"an agent's message cannot set approvals to %s: leave that out, or have a person send it", *a)
	}
	return nil
}

// Stop ends the run and every process of the agent, and holds the queue.
type Stop struct {
	Header
	// Run makes the Stop do nothing once a later run exists.
	Run string `json:"run,omitempty"`
}

// Verb returns VerbStop.
func (*Stop) Verb() Verb { return VerbStop }

func (c *Stop) check() *Refusal {
	fold(&c.Run)
	return checkLabel("run", c.Run)
}

// Promote steers with a message that is already queued.
type Promote struct {
	Header
	Message string `json:"message"`
}

// Verb returns VerbPromote.
func (*Promote) Verb() Verb { return VerbPromote }

func (c *Promote) check() *Refusal { return required("message", c.Message) }

// Remove takes a message out of the queue.
type Remove struct {
	Header
	Message string `json:"message"`
}

// Verb returns VerbRemove.
func (*Remove) Verb() Verb { return VerbRemove }

func (c *Remove) check() *Refusal { return required("message", c.Message) }

// Edit replaces the text of a queued message.
type Edit struct {
	Header
	Message string `json:"message"`
	Text    string `json:"text"`
}

// Verb returns VerbEdit.
func (*Edit) Verb() Verb { return VerbEdit }

func (c *Edit) check() *Refusal {
	if strings.TrimSpace(c.Text) == "" {
		return Refuse(CodeInvalid, `"text" is empty: give the new text, or remove the message`)
	}
	return required("message", c.Message)
}

// Move puts a queued message before another, or last if Before is empty.
type Move struct {
	Header
	Message string `json:"message"`
	Before  string `json:"before,omitempty"`
}

// Verb returns VerbMove.
func (*Move) Verb() Verb { return VerbMove }

func (c *Move) check() *Refusal {
	return firstOf(required("message", c.Message), checkLabel("before", c.Before))
}

// Answer settles a request. An approval takes Decision. A question or a tool call takes
// Value, or the decision Deny to decline it.
type Answer struct {
	Header
	Request  string   `json:"request"`
	Decision Decision `json:"decision,omitempty"`
	Reason   string   `json:"reason,omitempty"`
	// Remember turns the decision on an approval into a grant.
	Remember Scope `json:"remember,omitempty"`
	// Prefix makes that grant allow every command that starts with the request's `prefix`.
	// It needs the decision `allow`, and Remember.
	Prefix bool  `json:"prefix,omitempty"`
	Value  Value `json:"value,omitempty"`
}

// Verb returns VerbAnswer.
func (*Answer) Verb() Verb { return VerbAnswer }

func (c *Answer) check() *Refusal {
	fold(&c.Request)
	no := required("request", c.Request)
	decision := c.Decision
	fold(&decision)
	switch {
	case c.Decision == "" && c.Value == "":
		return Refuse(CodeInvalid, `"decision" is missing: give allow or deny, or a "value" for a question or a tool`)
	case c.Value != "" && (c.Decision != "" || c.Remember != ""):
		return Refuse(CodeInvalid, `"value" goes with neither "decision" nor "remember": give one or the other`)
	case c.Prefix && (decision != Allow || c.Remember == ""):
		return Refuse(CodeInvalid, `"prefix" makes a grant that allows: give the decision allow, and "remember"`)
	case c.Actor == ByPolicy:
		return Refuse(CodeInvalid, "in the audit, the actor %q stands for a rule: give your own name", ByPolicy)
	case len(c.Reason) > MaxReason:
		return Refuse(CodeTooLarge, "reason has %d bytes: use at most %d", len(c.Reason), MaxReason)
	case len(c.Value) > MaxBody:
		return Refuse(CodeTooLarge, "value has %d bytes as JSON: use at most %d", len(c.Value), MaxBody)
	case c.Value != "":
		return no
	case c.Remember != "":
		no = firstOf(no, choose("remember", &c.Remember, ScopeThread, ScopeProject))
	}
	return firstOf(no, choose("decision", &c.Decision, Allow, Deny))
}

// Resume releases the hold on the queue. A thread that waits out a usage limit goes on at once.
type Resume struct{ Header }

// Verb returns VerbResume.
func (*Resume) Verb() Verb { return VerbResume }

// Recover lifts the quarantines of a thread and of all under it, on an operator's word that their agents
// are dead. If the node is gone, the thread goes on elsewhere from its last checkpoint, even if it was idle.
type Recover struct{ Header }

// Verb returns VerbRecover.
func (*Recover) Verb() Verb { return VerbRecover }

// Schedule queues a message for a root thread later, with the origin OriginSchedule. Like a
// Send, it may create the thread. The schedule's id is the command's.
type Schedule struct {
	Header
	Text string `json:"text"`
	Timing
	Setup
	// Approvals is for a thread that it creates.
	Approvals Approvals `json:"approvals,omitempty"`
}

// Verb returns VerbSchedule.
func (*Schedule) Verb() Verb { return VerbSchedule }

func (c *Schedule) check() *Refusal {
	c.At, c.Zone = strings.TrimSpace(c.At), strings.TrimSpace(c.Zone)
	c.Cron = strings.Join(strings.Fields(strings.ToLower(c.Cron)), " ")
	switch {
	case strings.TrimSpace(c.Text) == "":
		return Refuse(CodeInvalid, `"text" is empty: give the message to send`)
	case len(c.Text) > MaxScheduleText:
		return Refuse(CodeTooLarge, "text has %d bytes: a scheduled message has at most %d", len(c.Text), MaxScheduleText)
	case c.Child != "":
		return Refuse(CodeUnsupported, `a schedule belongs to a root thread: leave out "child"`)
	}
	no := firstOf(
		checkLabel("at", c.At), checkLabel("cron", c.Cron), checkLabel("zone", c.Zone), c.checkSetup(),
		c.checkApprovals(&c.Approvals),
	)
	if no != nil {
		return no
	}
	if _, err := c.Next(time.Unix(0, 0)); err != nil {
		return Refuse(CodeInvalid, "%v", err)
	}
	return nil
}

// Unschedule removes a schedule. A message that it has queued stays.
type Unschedule struct {
	Header
	Schedule string `json:"schedule"`
}

// Verb returns VerbUnschedule.
func (*Unschedule) Verb() Verb { return VerbUnschedule }

func (c *Unschedule) check() *Refusal { return required("schedule", c.Schedule) }

// Fork creates the thread that it is sent to, from the files and the conversation
// of another at the end of a run. The two have nothing in common after that.
type Fork struct {
	Header
	From string `json:"from"`
	// Run is the run at whose end the fork begins. The default is the last that has ended in the source's root.
	Run string `json:"run,omitempty"`
	// Text is the new thread's first message, if it is to have one.
	Text string `json:"text,omitempty"`
	// Agent, Model, Effort, Plan, Title and Approvals are the source's by default.
	Agent  string `json:"agent,omitempty"`
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	Plan   *bool  `json:"plan,omitempty"`
	Title  string `json:"title,omitempty"`

	Approvals Approvals `json:"approvals,omitempty"`
}

// Verb returns VerbFork.
func (*Fork) Verb() Verb { return VerbFork }

func (c *Fork) check() *Refusal {
	fold(&c.Run)
	fold(&c.Effort)
	return firstOf(
		required("from", c.From), optionalName("thread", &c.From), checkLabel("run", c.Run), optionalName("agent", &c.Agent),
		checkLabel("model", c.Model), checkLabel("effort", c.Effort), checkLabel("title", c.Title),
		c.checkApprovals(&c.Approvals),
	)
}

// Rewind takes a root thread's files and conversation back, in place. The present is
// saved first. A ThreadRewound or a RewindFailed follows the receipt. A Stop does not end it, and
// a failure holds the queue. In a `dir`, it fails while another thread's agent works there.
type Rewind struct {
	Header
	// Run is the run to whose end the thread goes back.
	Run string `json:"run,omitempty"`
	// Undo goes back to just before a rewind instead: the latest, or the one that
	// Rewind names, such as w2. That is a rewind too, and can be undone in turn.
	Undo   bool   `json:"undo,omitempty"`
	Rewind string `json:"rewind,omitempty"`
}

// Verb returns VerbRewind.
func (*Rewind) Verb() Verb { return VerbRewind }

func (c *Rewind) check() *Refusal {
	fold(&c.Run)
	fold(&c.Rewind)
	switch {
	case c.Run != "" && (c.Undo || c.Rewind != ""):
		return Refuse(CodeInvalid, `a rewind goes back to a "run", or is an "undo": give one of them`)
	case c.Run == "" && !c.Undo:
		return Refuse(CodeInvalid, `give the "run" to go back to, such as r1, or "undo": true`)
	}
	return firstOf(checkLabel("run", c.Run), checkLabel("rewind", c.Rewind))
}

// Save makes the nodes take a checkpoint of each of a family's folders now, and read
// all of it back from the store. A SaveEnded gives each result, unless a run starts
// in that folder first.
type Save struct {
	Header
	// Node narrows it to the folders on one node.
	Node string `json:"node,omitempty"`
	// Discard gives up what cannot be saved, so that the folders may leave their nodes.
	Discard bool `json:"discard,omitempty"`
}

// Verb returns VerbSave.
func (*Save) Verb() Verb { return VerbSave }

func (c *Save) check() *Refusal { return optionalName("node", &c.Node) }

// Archive puts away a family that has no work, and frees its node's disk once all
// of its work is in the store. It is refused as CodeUnsaved if some is known not to be.
type Archive struct {
	Header
	// Discard gives up what cannot be saved.
	Discard bool `json:"discard,omitempty"`
}

// Verb returns VerbArchive.
func (*Archive) Verb() Verb { return VerbArchive }

// Unarchive lets an archived family take commands again.
type Unarchive struct{ Header }

// Verb returns VerbUnarchive.
func (*Unarchive) Verb() Verb { return VerbUnarchive }

// Delete erases all of a family but a tombstone, and its audit and usage, which lose their
// texts. The family is gone at its ThreadDeleted. If it has agents, a DeletionRequested comes
// first, and Belay stops them.
type Delete struct {
	Header
	// Stop ends the family's work too. Without it, a family that is at work is refused.
	Stop bool `json:"stop,omitempty"`
}

// Verb returns VerbDelete.
func (*Delete) Verb() Verb { return VerbDelete }

// Redact erases a message, an output or other texts from a thread that has no work, and
// keeps the thread. A ThreadRedacted follows the receipt.
type Redact struct {
	Header
	// Message is the id of the message to erase.
	Message string `json:"message,omitempty"`
	// Events are seqs. Each stands for the whole of what its event is a part of: a message
	// with its attachments, a reply, a call with its requests, or a call's output.
	Events []uint64 `json:"events,omitempty"`
}

// Verb returns VerbRedact.
func (*Redact) Verb() Verb { return VerbRedact }

func (c *Redact) check() *Refusal {
	switch {
	case c.Message == "" && len(c.Events) == 0:
		return Refuse(CodeInvalid, `give the id of a "message", or the seqs of "events"`)
	case len(c.Events) > MaxPage:
		return Refuse(CodeTooLarge, "%d events are named, and the most is %d: send several commands", len(c.Events), MaxPage)
	case slices.Contains(c.Events, 0):
		return Refuse(CodeInvalid, "events count from 1: give the seq of each, as the events query has it")
	}
	return checkLabel("message", c.Message)
}
