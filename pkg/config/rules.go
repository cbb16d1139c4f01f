package config

// Rule is one rule of the policy.
type Rule struct{}

func (a *Approval) readRules(value) error { return nil }
