package agents

// Turns is how an agent's turns begin, and go on after a denial.
type Turns struct{}

func (*draft) turns(string) error { return nil }
