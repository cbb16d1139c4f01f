package config

import (
	"regexp"
	"strings"
)

var (
	userAndGroup = regexp.MustCompile(`^\w[\w.@$-]*(:\w[\w.@$-]*)?$`)
	rootUser     = regexp.MustCompile(`^(root|0+)(:|$)`)
)

// readRunAs checks only the form, as the user need not exist where the other services run.
func (e *Execution) readRunAs(v value) error {
	if err := text(&e.RunAs)(v); err != nil {
		return err
	}
	switch e.RunAs = strings.TrimSpace(e.RunAs); {
	case !userAndGroup.MatchString(e.RunAs):
		return v.mismatch("a user's name, or a uid and a gid such as 1001:1001")
	case rootUser.MatchString(e.RunAs):
		return v.errorf("root can read all that the node can: name another user, or remove the key")
	}
	return nil
}

// refuseNoUser keeps a template's unset value from leaving agents to run as root.
func refuseNoUser(key string, entry value) error {
	if key != "run_as" {
		return nil
	}
	return refuseBlank(key, entry)
}

// hidden refuses a path that would look right and hide nothing.
func hidden(to *string) reader {
	return func(v value) error {
		if err := folder(to)(v); err != nil {
			return err
		}
		switch *to = strings.TrimSpace(*to); {
		case *to == "/":
			return v.errorf("an agent cannot start with everything hidden: name the files and folders")
		case strings.ContainsAny(*to, "*?$"):
			return v.mismatch("a path with no pattern or variable, such as that of the whole folder")
		case strings.ContainsAny(*to, pasted):
			return v.mismatch("it with straight quotes, hyphens and plain spaces")
		case strings.Contains(*to, " /"), strings.Contains(*to, " ~/"), strings.Contains(*to, ",/"):
			return v.mismatch("one path in each item of the list")
		}
		return nil
	}
}
