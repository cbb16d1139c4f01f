package agents

import "github.com/belay-run/belay/contracts"

// Reporting is how an agent tells of its usage, and of its troubles with its model.
type Reporting struct {
	Tokens, Cost contracts.Coverage
}

func (d *draft) reporting(string) error {
	d.Tokens, d.Cost = contracts.CoverageUnknown, contracts.CoverageUnknown
	return nil
}
