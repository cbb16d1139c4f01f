package workspace

import "github.com/belay-run/belay/internal/config"

// Rule returns the entry of execution.repositories that allows a checkout. For any
// other folder, it is empty.
func (f *Folder) Rule() config.Repository {
	if f.origin == nil {
		return config.Repository{}
	}
	return f.origin.Rule
}
