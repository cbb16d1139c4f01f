package contracts

import (
	"path"
	"regexp"
	"strings"
	"unicode"
)

// MaxPath is the size in bytes of a workspace's folder or repository URL.
const MaxPath = 4096

func (w *Workspace) check() *Refusal {
	w.Repo, w.Ref = strings.TrimSpace(w.Repo), strings.TrimSpace(w.Ref)
	switch {
	case w.Dir != "" && w.Repo+w.Ref != "":
		return Refuse(CodeInvalid, `the workspace has "dir", and "repo" or "ref" too: give a folder to work in, or a repository to check out`)
	case w.Repo != "":
		return firstOf(CheckRepo("workspace.repo", w.Repo), checkRef(w.Ref))
	case w.Ref != "":
		return Refuse(CodeInvalid, `workspace.ref needs a "repo": give the repository's URL too`)
	case w.Dir == "":
		return nil
	case !path.IsAbs(w.Dir) || len(w.Dir) > MaxPath || strings.ContainsRune(w.Dir, 0):
		return Refuse(CodeInvalid, "workspace.dir is %q: give an absolute path on the node", w.Dir)
	}
	w.Dir = path.Clean(w.Dir)
	return nil
}

// host is a name or an address, with a user before it or none. Neither can begin
// with the dash that would make it an option to ssh.
const host = `(\w[\w.+-]*@)?(\w[\w.-]*|\[[\da-fA-F:.]+\])`

var (
	// repoForm leaves out git's remote helpers, such as ext::, which run commands.
	repoForm = regexp.MustCompile(`^(/|file:///|(https?|ssh|git)://` + host + `(:\d+)?/[^-]|` + host + `:/?[^:/\s-])`)
	// credentials has any user in a web address, as that is where tokens go. It does
	// not parse the URL, since a password that would break the parser is still one.
	credentials = regexp.MustCompile(`(?i)https?://([^/]*|[^/\[]*:\d*[^\d/].*)@|^(\w+://)?[^/@:]*:[^/@]*@`)
	// windowsPath would pass for a path on a host with a one-letter name.
	windowsPath = regexp.MustCompile(`^[A-Za-z]:[/\\]`)
	// refFault is what git forbids in a name, or would read as an option or an expression.
	refFault = regexp.MustCompile(`^[-+/.]|[\s~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|^@$`)
)

// CheckRepo refuses what is no repository's URL or absolute path. What names the field.
func CheckRepo(what, repo string) *Refusal {
	switch {
	// The journal keeps the URL, and shows it to every viewer.
	case credentials.MatchString(repo):
		return Refuse(CodeInvalid, "%s has a user or a password in it: leave them out, as the node uses its own credentials", what)
	case len(repo) > MaxPath || hasUnseen(repo) || !repoForm.MatchString(repo) || windowsPath.MatchString(repo):
		return Refuse(CodeInvalid, "%s is %q: give a URL such as https://example.com/team/app.git or git@example.com:team/app.git, or an absolute path on the node",
			what, Abridge(repo, MaxLabel))
	}
	return nil
}

func checkRef(ref string) *Refusal {
	if no := checkLabel("workspace.ref", ref); no != nil || !refFault.MatchString(ref) && !hasUnseen(ref) {
		return no
	}
	return Refuse(CodeInvalid, "workspace.ref is %q: give a branch, a tag or a commit's id, or leave it out for the default branch", ref)
}

// hasUnseen finds what comes along unnoticed from a web page, and would bind a thread
// for good to a name that only looks right.
func hasUnseen(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}
