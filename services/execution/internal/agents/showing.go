package agents

// Showing is how an agent describes the calls that it asks about.
type Showing struct{}

func (*draft) showing(string) error { return nil }
