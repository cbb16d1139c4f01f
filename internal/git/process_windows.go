package git

import (
	"os"
	"os/exec"
)

// isolate adds the variable without which programs do not start on Windows. Only
// clients run there, and their commands have no children to kill.
func isolate(cmd *exec.Cmd) {
	cmd.Env = append(cmd.Env, "SystemRoot="+os.Getenv("SystemRoot"))
}
