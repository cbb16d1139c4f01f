package doctor

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// Git checks the installed one. Without it, a node fails, and a client only lacks diff and export.
func (r *Report) Git(ctx context.Context, without State) {
	const remedy = "Install git 2.31 or later, on the PATH."
	out, err := exec.CommandContext(ctx, "git", "version").Output()
	var major, minor int
	if err == nil {
		_, err = fmt.Sscanf(string(out), "git version %d.%d", &major, &minor)
	}
	switch version := strings.TrimSpace(string(out)); {
	case err != nil:
		r.Add("git", without, remedy, "%v", err)
	case major < 2 || major == 2 && minor < 31:
		r.Add("git", without, remedy, "%s is too old", version)
	default:
		r.ok("git", "%s", version)
	}
}
