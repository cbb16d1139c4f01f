package contracts

// Rewind takes a root thread's files and conversation back, in place. The present is
// saved first. A ThreadRewound or a RewindFailed follows the receipt.
type Rewind struct {
	Header
	// Run is the run to whose end the thread goes back.
	Run string `json:"run,omitempty"`
	// Undo goes back to just before a rewind instead: the latest, or the one that
	// Rewind names. That is a rewind too, and can be undone in turn.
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
	return firstOf(c.wholeFamily(VerbRewind), checkLabel("run", c.Run), checkLabel("rewind", c.Rewind))
}

// RewindPoint is where a rewind leads.
type RewindPoint struct {
	// Rewind names the rewind itself: w1, w2, …
	Rewind string `json:"rewind"`
	// To is the run to whose end it leads, or else Undoes is the rewind that it undoes.
	To     string `json:"to,omitempty"`
	Undoes string `json:"undoes,omitempty"`
	// Through is the seq of the last event of the conversation at that point.
	Through uint64 `json:"through"`
	Checkpoint
	// Unsaved says what the files of that point may lack.
	Unsaved string `json:"unsaved,omitempty"`
}

// RewindRequested accepts a Rewind. No run starts in the workspace until it has ended.
type RewindRequested struct {
	event
	RewindPoint
}

// ThreadRewound says that the files and the conversation are those of an earlier point.
// The next run's agent gets that conversation as a transcript.
type ThreadRewound struct {
	event
	RewindPoint
	// Saved is the workspace as the rewind found it.
	Saved Checkpoint `json:"saved"`
}

// RewindFailed ends a rewind that did not happen.
type RewindFailed struct {
	event
	Rewind string `json:"rewind"`
	Error  string `json:"error"`
}
