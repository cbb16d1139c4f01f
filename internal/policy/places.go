package policy

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

const (
	maxPlaces = 16
	// maxLocated bounds the bytes of the paths that redirects are resolved to. Each
	// redirect is judged in every folder, which multiplies a command's length.
	maxLocated = 8 * maxCommand
)

// places are the folders that a command may be in at some time. A cd can fail,
// be skipped or end with its subshell, so it adds a folder and removes none.
type places struct {
	dirs []string
	// lost says that there may be others.
	lost    bool
	located int
}

func startIn(call Call) places {
	dir := pathWord(cmp.Or(call.Dir, ".")).under(call.Workspace)
	return places{dirs: []string{dir.text}, lost: !dir.exact}
}

// enter follows the arguments of cd.
func (p *places) enter(args []word, repeats bool) {
	args = slices.DeleteFunc(slices.Clone(args), func(w word) bool { return w.exact && isOption(w.text) })
	if len(args) != 1 || !args[0].exact || args[0].is("-") {
		p.lost = true
		return
	}
	p.lost = p.lost || repeats && !path.IsAbs(args[0].text)
	for _, from := range p.dirs {
		switch to := args[0].under(from).text; {
		case slices.Contains(p.dirs, to):
		case len(p.dirs) == maxPlaces || len(to) > 4096:
			p.lost = true
		default:
			p.dirs = append(p.dirs, to)
		}
	}
}

// settle finishes the steps that depend on the folder, once every cd is known.
func (p *places) settle(steps, redirects []step, workspace string) []step {
	strays := p.lost || slices.ContainsFunc(p.dirs, func(dir string) bool {
		_, inside := within(workspace, dir)
		return !inside
	})
	for i, s := range steps {
		if strays && len(s.words) > 0 && strings.Contains(s.words[0].text, "/") && !path.IsAbs(s.words[0].text) {
			steps[i].doubt = "the program's path may start from outside the workspace"
		}
	}
	type opening struct {
		kind     string
		file     word
		glimpsed bool
	}
	seen := map[opening]bool{}
	for _, r := range redirects {
		if key := (opening{r.kind, *r.file, r.glimpsed}); !seen[key] {
			seen[key] = true
			steps = append(steps, p.locate(r)...)
		}
	}
	return steps
}

// locate gives a redirect one step for each file that it may open.
func (p *places) locate(r step) (steps []step) {
	if p.located > maxLocated {
		p.dirs, p.lost = []string{""}, true
	}
	dirs := p.dirs
	if path.IsAbs(r.file.text) {
		dirs = dirs[:1]
	}
	for _, dir := range dirs {
		s, file := r, r.file.under(dir)
		file.exact = file.exact && (!p.lost || path.IsAbs(r.file.text))
		s.text, s.file = r.text+" "+file.text, &file
		p.located += len(file.text)
		switch {
		case !file.exact:
			s.text, s.doubt = r.text+" "+r.file.text, "the file is known only when the command runs"
		case strings.HasPrefix(file.text, "/dev/"):
			s.doubt = "it opens a device or a connection"
		}
		steps = append(steps, s)
	}
	return steps
}
