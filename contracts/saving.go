package contracts

// Save has the nodes take a checkpoint of each of a family's folders now, and read
// all of it back from the store. A SaveEnded gives each result.
type Save struct {
	Header
	// Node narrows it to the folders on one node.
	Node string `json:"node,omitempty"`
	// Discard gives up what cannot be saved, so that the folders may leave their nodes.
	Discard bool `json:"discard,omitempty"`
}

// Verb returns VerbSave.
func (*Save) Verb() Verb { return VerbSave }

func (c *Save) check() *Refusal {
	return firstOf(c.wholeFamily(VerbSave), optionalName("node", &c.Node))
}

// SaveRequested asks a node to save a folder. A Save causes it, and so does an archive
// or a drain before the folder is given up. It ends with a SaveEnded, or when a run
// starts in the folder, the folder leaves the node, or the thread is restored from a
// backup. A later SaveRequested takes its place.
type SaveRequested struct {
	event
	Node string `json:"node"`
}

// SaveEnded is the node's answer to a SaveRequested.
type SaveEnded struct {
	event
	// Unsaved is empty if all of the folder's work is in the store, and was read back.
	Unsaved string `json:"unsaved,omitempty"`
}

// WorkDiscarded is a person's word that a folder may be given up with whatever cannot
// be saved. It holds until the next run starts there.
type WorkDiscarded struct {
	event
	// Unsaved is what was known not to be saved at the time.
	Unsaved string `json:"unsaved,omitempty"`
	// Kept is set if it also covers the folders that a Recover left behind on their nodes.
	Kept bool `json:"kept,omitempty"`
}

// Folder is a workspace that a node has.
type Folder struct {
	// Child is set for a task's own checkout.
	Child string `json:"child,omitempty"`
	Node  string `json:"node"`
	// Unsaved names the work that is in the folder alone.
	Unsaved string `json:"unsaved,omitempty"`
	// FilesOnly is set until a folder that last ran on an earlier release has been saved.
	// Its checkpoints lack the agent's commits.
	FilesOnly bool `json:"files_only,omitempty"`
	// Saving is set while a save or a rewind waits for the node.
	Saving bool `json:"saving,omitempty"`
	// Away is set if the folder waits for its node, to be saved, rewound or given up,
	// and that node is not alive. Only dispatch can tell.
	Away bool `json:"away,omitempty"`
	// Discarded is set while a WorkDiscarded holds.
	Discarded bool `json:"discarded,omitempty"`
}

// UnsavedCommits says what the store lacks of a Folder that is FilesOnly.
const UnsavedCommits = "it last ran on a release whose checkpoints lack the agent's commits, branches and stashes"
