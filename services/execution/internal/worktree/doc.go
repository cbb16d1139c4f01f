// Package worktree saves and restores a workspace as its own git sees it.
//
// That git obeys the repository's and the user's settings, and so runs their filters,
// which an agent can write. So none of this runs in the node. The node starts its own
// binary as a worker, with the rights and the view of an agent, and talks to it through
// a [Client]. It takes nothing from the worker but a checkpoint's bytes and figures,
// and the files that an approval compares an edit with.
//
// The worker keeps a shadow: a bare repository outside the folder. New objects go
// there, with copies of the indexes and a cache of what each file held. Saving thus
// writes nothing to the folder or to its repositories, unless a filter does, as Git LFS's.
//
//	the worker    worker.go, which also serves approvals their peeks, and shadow.go
//	looking       survey.go; for each repository part.go and repository.go; for each file file.go
//	saving        save.go
//	restoring     restore.go; for each repository rebuild.go; for the files writer.go
package worktree
