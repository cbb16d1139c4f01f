package policy

import (
	"path"
	"strings"
)

// Named returns the paths in which a node is to look for links, and to report them as the call's
// Links: the workspace, and the files that a command may name. A .. is left in them.
func Named(call Call) []string {
	names, seen := []string{call.Workspace}, map[string]bool{"": true, call.Workspace: true}
	for _, s := range stepsOf(call) {
		// What is in these two differs from process to process.
		if !seen[s.opens] && !isWithin("/dev", s.opens) && !isWithin("/proc", s.opens) {
			names, seen[s.opens] = append(names, s.opens), true
		}
	}
	return names
}

// followLinks adds a step for where each link leads. If the workspace is itself behind a link,
// what is in its target counts as in the workspace.
func followLinks(steps []step, call Call) (followed []step) {
	targets := map[string]string{}
	for _, l := range call.Links {
		targets[l.Path] = l.Target
	}
	add := func(s step) {
		if s.file != nil && s.file.exact {
			if name, inside := within(targets[call.Workspace], s.file.text); inside {
				spelled := s
				spelled.glimpsed = true
				followed = append(followed, spelled)
				s.file = &word{text: path.Join(call.Workspace, name), exact: true}
			}
		}
		followed = append(followed, s)
	}
	for _, s := range steps {
		add(s)
		if target := targets[s.opens]; target != "" && s.opens != "" {
			s.note = s.opens + " leads to " + target
			s.text, s.file = strings.TrimSuffix(s.text, s.file.text)+target, &word{text: target, exact: true}
			add(s)
		}
	}
	return followed
}
