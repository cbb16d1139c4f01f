package contracts

import (
	"net/url"
	"path"
	"regexp"
	"strings"
	"unicode"
)

const longestPath = 4096

func (w *Workspace) check() *Refusal {
	w.Repo, w.Ref = strings.TrimSpace(w.Repo), strings.TrimSpace(w.Ref)
	switch {
	case w.Dir != "" && w.Repo+w.Ref != "":
		return Refuse(CodeInvalid, `the workspace has "dir", and "repo" or "ref" too: give a folder to work in, or a repository to check out`)
	case w.Repo+w.Ref != "":
		return firstOf(checkRepo(w.Repo), checkRef(w.Ref))
	case w.Dir == "":
		return nil
	case !path.IsAbs(w.Dir) || len(w.Dir) > longestPath || strings.ContainsRune(w.Dir, 0):
		return Refuse(CodeInvalid, "workspace.dir is %q: give an absolute path on the node", w.Dir)
	}
	w.Dir = path.Clean(w.Dir)
	return nil
}

var (
	// repoForm leaves out git's remote helpers, such as ext::, which run commands,
	// and hosts or users that ssh would take for an option.
	repoForm = regexp.MustCompile(`^(/|file:///|(?i:https?|ssh|git)://(\w[^/@]*@)?[\w\[][^/@]*/|(\w[\w.-]*@)?\w[\w.-]*:(/?[^:/-]))`)
	// refFault is what git forbids in a name, or would read as an option or an expression.
	refFault = regexp.MustCompile(`^[-+/.]|[\s~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|^@$`)
)

func checkRepo(repo string) *Refusal {
	const forms = "give a URL such as https://example.com/team/app.git or git@example.com:team/app.git, or an absolute path on the node"
	parsed, err := url.Parse(repo)
	switch {
	case repo == "":
		return Refuse(CodeInvalid, `workspace.ref needs a "repo": %s`, forms)
	// The journal keeps the URL, and shows it to every viewer.
	case err == nil && parsed.User != nil && (strings.HasPrefix(parsed.Scheme, "http") || strings.Contains(parsed.User.String(), ":")):
		return Refuse(CodeInvalid, "workspace.repo has a user or a password in it: leave them out, as the node uses its own credentials")
	case len(repo) > longestPath || strings.ContainsFunc(repo, unicode.IsControl) || !repoForm.MatchString(repo):
		return Refuse(CodeInvalid, "workspace.repo is %q: %s", Abridge(repo, MaxLabel), forms)
	}
	return nil
}

func checkRef(ref string) *Refusal {
	if no := checkLabel("workspace.ref", ref); no != nil || !refFault.MatchString(ref) {
		return no
	}
	return Refuse(CodeInvalid, "workspace.ref is %q: give a branch, a tag or a commit's id, or leave it out for the default branch", ref)
}
