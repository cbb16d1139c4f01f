package contracts

// Command is a request to change a thread.
type Command interface {
	Verb() Verb
	// Head returns the fields that every command has.
	Head() *Header
	// check normalises the command's own fields, and refuses bad ones.
	check() *Refusal
}

var commands = map[Verb]func() Command{
	VerbSend:    func() Command { return new(Send) },
	VerbStop:    func() Command { return new(Stop) },
	VerbPromote: func() Command { return new(Promote) },
	VerbRemove:  func() Command { return new(Remove) },
	VerbEdit:    func() Command { return new(Edit) },
	VerbMove:    func() Command { return new(Move) },
	VerbAnswer:  func() Command { return new(Answer) },
	VerbResume:  func() Command { return new(Resume) },
	VerbRecover: func() Command { return new(Recover) },

	VerbSchedule:   func() Command { return new(Schedule) },
	VerbUnschedule: func() Command { return new(Unschedule) },

	VerbFork:      func() Command { return new(Fork) },
	VerbRewind:    func() Command { return new(Rewind) },
	VerbSave:      func() Command { return new(Save) },
	VerbArchive:   func() Command { return new(Archive) },
	VerbUnarchive: func() Command { return new(Unarchive) },
	VerbDelete:    func() Command { return new(Delete) },
	VerbRedact:    func() Command { return new(Redact) },
}

// Header holds the fields that every command has.
type Header struct {
	// ID makes a retry safe: the same id gets the first receipt again.
	ID     string `json:"id,omitempty"`
	Actor  string `json:"actor,omitempty"`
	Origin Origin `json:"origin,omitempty"`
	// Child aims the command at a child of the thread.
	Child string `json:"child,omitempty"`
}

// Head returns h.
func (h *Header) Head() *Header { return h }

// Origin says what kind of sender a command has. Only a user lifts a hold.
type Origin string

// The origins. The default is OriginUser; unattended programs say OriginSystem.
const (
	OriginUser     Origin = "user"
	OriginSystem   Origin = "system"
	OriginAgent    Origin = "agent"
	OriginMCP      Origin = "mcp"
	OriginSchedule Origin = "schedule"
)

// Mode says how a message meets a run in progress.
type Mode string

// The modes.
const (
	// ModeAuto steers where that costs nothing, and otherwise queues.
	ModeAuto Mode = "auto"
	// ModeQueue waits for its turn.
	ModeQueue Mode = "queue"
	// ModeSteer joins the run if the agent can take it, and otherwise restarts.
	ModeSteer Mode = "steer"
	// ModeRestart tears the run down and starts with this message.
	ModeRestart Mode = "restart"
)

// Send gives the agent a message. The first one creates the thread.
type Send struct {
	Header
	Text        string       `json:"text,omitempty"`
	Mode        Mode         `json:"mode,omitempty"`
	Attachments []Attachment `json:"attachments,omitempty"`
	Setup
	// Plan turns plan mode on or off.
	Plan *bool `json:"plan,omitempty"`
	// Tools are fixed by the first message.
	Tools []Tool `json:"tools,omitempty"`
}

// Choice returns what the message says of the thread's Settings, or nil if nothing.
func (c *Send) Choice() *Choice {
	choice := Choice{Agent: c.Agent, Model: c.Model, Effort: c.Effort, Plan: c.Plan}
	if choice == (Choice{}) {
		return nil
	}
	return &choice
}

// Setup is what a thread's first message decides. A later one may change the agent,
// the model and the effort, from its own run on. The rest it may only repeat.
type Setup struct {
	Agent     string    `json:"agent,omitempty"`
	Model     string    `json:"model,omitempty"`
	Effort    string    `json:"effort,omitempty"`
	Workspace Workspace `json:"workspace,omitempty,omitzero"`
	Pool      string    `json:"pool,omitempty"`
	Title     string    `json:"title,omitempty"`
}

// Workspace is where the agent works. The zero value is an empty folder.
type Workspace struct {
	// Dir is a folder on the node, under one of its workspace_roots.
	Dir string `json:"dir,omitempty"`
	// Repo is checked out for the thread alone, if the node allows it.
	Repo string `json:"repo,omitempty"`
	// Ref is a branch, a tag or a commit. The default is the default branch.
	Ref string `json:"ref,omitempty"`
}

// Attachment is a file or an image that was put in the project's BlobBucket.
type Attachment struct {
	Object string `json:"object"`
	// Name is the file name that the agent sees. The default is Object.
	Name string `json:"name,omitempty"`
	// MediaType is guessed from the name and the content when it is empty.
	MediaType string `json:"media_type,omitempty"`
}

// Stop ends the run and every process of the agent, and holds the queue.
type Stop struct {
	Header
	// Run makes the Stop do nothing once a later run exists.
	Run string `json:"run,omitempty"`
}

// Promote steers with a message that is already queued.
type Promote struct {
	Header
	Message string `json:"message"`
}

// Remove takes a message out of the queue.
type Remove struct {
	Header
	Message string `json:"message"`
}

// Edit replaces the text of a queued message.
type Edit struct {
	Header
	Message string `json:"message"`
	Text    string `json:"text"`
}

// Move puts a queued message before another, or last if Before is empty.
type Move struct {
	Header
	Message string `json:"message"`
	Before  string `json:"before,omitempty"`
}

// Answer settles a request: an approval with a Decision, and a question or a tool
// call with a Value, or with Deny to decline it.
type Answer struct {
	Header
	Request  string   `json:"request"`
	Decision Decision `json:"decision,omitempty"`
	Reason   string   `json:"reason,omitempty"`
	// Remember turns the decision on an approval into a Grant.
	Remember Scope `json:"remember,omitempty"`
	Value    Value `json:"value,omitempty"`
}

// Decision is the answer to an approval.
type Decision string

// The decisions.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
)

// Resume releases the hold on the queue. A thread that waits out a usage limit goes on at once.
type Resume struct{ Header }

// Recover lifts a quarantine, on an operator's word that the agent is dead. If the
// node is gone, the thread goes on elsewhere from its last checkpoint.
type Recover struct{ Header }

// Verb returns VerbSend.
func (*Send) Verb() Verb { return VerbSend }

// Verb returns VerbStop.
func (*Stop) Verb() Verb { return VerbStop }

// Verb returns VerbPromote.
func (*Promote) Verb() Verb { return VerbPromote }

// Verb returns VerbRemove.
func (*Remove) Verb() Verb { return VerbRemove }

// Verb returns VerbEdit.
func (*Edit) Verb() Verb { return VerbEdit }

// Verb returns VerbMove.
func (*Move) Verb() Verb { return VerbMove }

// Verb returns VerbAnswer.
func (*Answer) Verb() Verb { return VerbAnswer }

// Verb returns VerbResume.
func (*Resume) Verb() Verb { return VerbResume }

// Verb returns VerbRecover.
func (*Recover) Verb() Verb { return VerbRecover }
