package contracts

import "time"

// Fork creates the thread that it is sent to, from the files and the conversation
// of another at the end of a run. The two have nothing in common after that.
type Fork struct {
	Header
	From string `json:"from"`
	// Run is the latest of From's root that has ended, by default.
	Run string `json:"run,omitempty"`
	// Text, if any, is the new thread's first message.
	Text string `json:"text,omitempty"`
	// These are From's by default.
	Agent  string `json:"agent,omitempty"`
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	Plan   *bool  `json:"plan,omitempty"`
	Title  string `json:"title,omitempty"`
}

// Archive puts away a family that has no work, and frees its node's disk once all
// of its work is in the store. It is refused as CodeUnsaved if some is known not to be.
type Archive struct {
	Header
	// Discard gives up what cannot be saved.
	Discard bool `json:"discard,omitempty"`
}

// Unarchive lets an archived family take commands again.
type Unarchive struct{ Header }

// Delete erases all of a family but a tombstone, and its audit and usage, which lose their
// texts. It needs every lease released.
type Delete struct{ Header }

// Verb returns VerbFork.
func (*Fork) Verb() Verb { return VerbFork }

// Verb returns VerbArchive.
func (*Archive) Verb() Verb { return VerbArchive }

// Verb returns VerbUnarchive.
func (*Unarchive) Verb() Verb { return VerbUnarchive }

// Verb returns VerbDelete.
func (*Delete) Verb() Verb { return VerbDelete }

func (c *Fork) check() *Refusal {
	fold(&c.Run)
	fold(&c.Effort)
	return firstOf(
		c.wholeFamily(VerbFork), required("from", c.From), optionalName("thread", &c.From), checkLabel("run", c.Run),
		optionalName("agent", &c.Agent), checkLabel("model", c.Model), checkLabel("effort", c.Effort), checkLabel("title", c.Title),
	)
}

func (c *Archive) check() *Refusal { return c.wholeFamily(VerbArchive) }

func (c *Unarchive) check() *Refusal { return c.wholeFamily(VerbUnarchive) }

func (c *Delete) check() *Refusal { return c.wholeFamily(VerbDelete) }

func (h *Header) wholeFamily(verb Verb) *Refusal {
	if h.Child != "" {
		return Refuse(CodeInvalid, `%s is for a whole thread: leave "child" out`, verb)
	}
	return nil
}

// ForkPoint is where a forked thread begins.
type ForkPoint struct {
	Thread string `json:"thread"`
	Run    string `json:"run"`
	Checkpoint
	// Unsaved says why the files may be older than the end of the run.
	Unsaved string `json:"unsaved,omitempty"`
	// Transcript is the object that has the conversation so far.
	Transcript string `json:"transcript"`
}

// ThreadMoved takes a thread off its node. Its next run starts on any node of the
// pool, from the last checkpoint and with a transcript.
type ThreadMoved struct {
	event
	LeftNode string `json:"left_node"`
	Reason   string `json:"reason"`
	// Lost names the work that was given up, after a WorkDiscarded.
	Lost string `json:"lost,omitempty"`
}

// MovedNodeGone is the Reason of the only move that no save precedes, as no node is there to do one.
const MovedNodeGone = "the node is drained and gone"

// ThreadArchived makes a family refuse new work.
type ThreadArchived struct {
	event
	// ActiveAt is when it was last used. Retention counts from then.
	ActiveAt time.Time `json:"active_at"`
	// Reason is set if no command asked for it.
	Reason string `json:"reason,omitempty"`
}

// ThreadUnarchived undoes ThreadArchived.
type ThreadUnarchived struct{ event }

// ThreadDeleted is the tombstone. The events before its commit are removed.
type ThreadDeleted struct {
	event
	// Reason is set if no command asked for it.
	Reason string `json:"reason,omitempty"`
	// Nodes may have folders of the family, which had so many Children, and none
	// of whose workspaces was made more than Generations times.
	Nodes       []string `json:"nodes,omitempty"`
	Children    int      `json:"children,omitempty"`
	Generations uint64   `json:"generations,omitempty"`
	// Sessions are the agents' sessions that nodes of an earlier release kept no list of.
	Sessions []string `json:"sessions,omitempty"`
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
