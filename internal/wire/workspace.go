package wire

import (
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// Place says which folder a seat works in, and what a new one starts with.
type Place struct {
	// Owner is the child whose workspace it is. The root's is shared by all
	// children without one of their own.
	Owner string `json:"owner,omitempty"`
	// Generation rises each time that the workspace leaves a node, so that no
	// later environment has the folder of an earlier one.
	Generation uint64 `json:"generation,omitempty"`
	// Checkpoint is the latest that the journal has.
	Checkpoint contracts.Checkpoint `json:"checkpoint,omitempty,omitzero"`
	// Unsaved says that the folder should exist, and may have more than that.
	Unsaved bool `json:"unsaved,omitempty"`
	// Start is the Commit that Owner began with.
	Start string `json:"start,omitempty"`
}

// Discard asks a node to remove the folders of a seat's workspace whose generation
// is below Before. It never touches a folder that a sender named. The node keeps one
// whose work it cannot find in the store, unless Force or Deleted is set.
type Discard struct {
	Before uint64 `json:"before"`
	Force  bool   `json:"force,omitempty"`
	// Deleted extends that to all that the node has of the seat and its Children.
	Deleted  bool `json:"deleted,omitempty"`
	Children int  `json:"children,omitempty"`
	// Archived is set for a folder that a sender named, and is the family's last epoch. The HOMEs
	// that go with it lose all but the sessions, unless a later environment has been in them.
	Archived uint64 `json:"archived,omitempty"`
}

// Forget asks a node to remove the agents' sessions that a family has had there, and copies
// of attachments. Its lists are separated by spaces, so that items can be compared.
type Forget struct {
	Redaction string `json:"redaction,omitempty"`
	// Through is the last epoch that it covers. What later environments make stays.
	Through  uint64 `json:"through,omitempty"`
	Children int    `json:"children,omitempty"`
	// Sessions are the ids of those that the node may have and not know of.
	Sessions string `json:"sessions,omitempty"`
	// Attachments is AllAttachments, or the first DigestLength hex digits of each one's SHA-256.
	Attachments string `json:"attachments,omitempty"`
}

// These describe [Forget.Attachments].
const (
	AllAttachments = "*"
	DigestLength   = 12
)

// Chore is work on a folder that needs no agent. The node saves the folder, and reads
// the checkpoint back. For a rewind, it then gives the folder the target's content.
type Chore struct {
	// ID is the seq of the event that asked for it.
	ID        uint64              `json:"id"`
	Node      string              `json:"node"`
	Workspace contracts.Workspace `json:"workspace,omitempty,omitzero"`
	Place     Place               `json:"place,omitempty,omitzero"`
	// Rewind is the target, if it is one.
	Rewind *contracts.Checkpoint `json:"rewind,omitempty"`
}

// ChoreDone is the result of a Chore.
type ChoreDone struct {
	ID uint64 `json:"id"`
	// Gone says that the node no longer has the folder. Nothing else is set.
	Gone bool `json:"gone,omitempty"`
	// Saved is the folder as the chore found it, and may repeat the checkpoint before.
	// It is nil if that could not be saved and read back, and Error says why.
	Saved *contracts.CheckpointTaken `json:"saved,omitempty"`
	// Rewound is the target with its new Number. It is nil if the rewind did not
	// happen, and Error says why.
	Rewound *contracts.Checkpoint `json:"rewound,omitempty"`
	// Inexact names the files that a rewind could not give back byte for byte.
	Inexact string `json:"inexact,omitempty"`
	Error   string `json:"error,omitempty"`
}

// PartSubject is where a node answers a PartRequest with a PartReply.
func PartSubject(node string) string { return join("belay.node", node, "checkpoint") }

// PartRequest reads a checkpoint that stays on its node.
type PartRequest struct {
	contracts.Ref
	contracts.PartQuery
}

// PartReply has a part, or an error.
type PartReply struct {
	contracts.Part
	Error string `json:"error,omitempty"`
}

// ErasureWork prefixes the deleted families whose remains dispatch has yet to remove.
const ErasureWork = "belay.work.erase"

// ErasureSubject is unique to the family. The item is its contracts.Ref.
func ErasureSubject(r contracts.Ref) string { return join(ErasureWork, r.String()) }

// RedactionWork prefixes the redactions that dispatch has yet to carry out. A thread waits
// for its own, so they do not queue behind ErasureWork.
const RedactionWork = "belay.work.redact"

// RedactionSubject is unique to one redaction of a family. The item is as for ErasureSubject.
func RedactionSubject(r contracts.Ref, redaction string) string {
	return join(RedactionWork, r.String(), redaction)
}

// ErasureOf returns what an ErasureSubject or a RedactionSubject was made of.
func ErasureOf(subject string) (r contracts.Ref, redaction string) {
	tokens := append(strings.SplitN(subject, ".", 6), "", "", "", "", "")
	return contracts.Ref{Project: tokens[3], Thread: tokens[4]}, tokens[5]
}

// Redacted starts the last token of a tick's subject which says that a redaction is carried
// out. The redaction's id follows.
const Redacted = "redacted-"

// CopySubject holds the redacted copy of the commit that begins with the event seq.
func CopySubject(r contracts.Ref, seq uint64) string {
	return join("belay.redacted", r.String(), strconv.FormatUint(seq, 10))
}

// CopiesSubject matches every CopySubject of a family.
func CopiesSubject(r contracts.Ref) string { return join("belay.redacted", r.String(), "*") }
