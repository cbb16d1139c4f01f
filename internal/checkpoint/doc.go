// Package checkpoint writes and reads the saved states of a workspace.
//
// A checkpoint is a [State], written as one git commit. It describes the workspace by
// how it differs from its base, with both sides of each file that differs. So a reader
// needs neither the node nor the repository, and what the repository's origin has is
// not stored again.
//
// It is stored as a header and a git pack. The pack has the commit and the agent's own
// history, less what the checkpoint before it has. The header names that parent, so a
// chain can be walked, copied and checked without git. A whole checkpoint needs no
// other. The first is whole, and so is one that follows a damaged chain.
//
// Format 1, which is only read, has files alone. Its commit has the workspace's whole
// tree, and is stored as a git bundle with both sides of what differs from its parent.
package checkpoint
