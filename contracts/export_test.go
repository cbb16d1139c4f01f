package contracts

// The registries, for the fixtures to be checked against.
var (
	Payloads = payloads
	Commands = commands
)
