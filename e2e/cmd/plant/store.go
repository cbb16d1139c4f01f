package main

const (
	bus     = "internal/bus"
	journal = "internal/journal"
)

var storeFaults = []fault{
	{
		"commit without the expected sequence", journal,
		`jetstream.WithExpectLastSequencePerSubject(e.Revision)`, `jetstream.WithRetryAttempts(1)`,
	},
	{
		"forget old receipts", journal,
		`if !e.indexed {`, `if true {`,
	},
	{
		"fail every read of a damaged value", bus,
		"value, _ := k.value(stored)\n\treturn value, nil", `return decodeEntry[T](stored)`,
	},
	{
		"wait for a heartbeat to expire", bus,
		`if stored.ttl() == 0 {`, `if true {`,
	},
	{
		"remove without overwriting", bus,
		`b.remove(ctx, stream, map[string]any{"seq": seq})`, `b.Remove(ctx, stream, seq)`,
	},
	{
		"keep no audit of a deleted thread", journal,
		`len(found.toShred) == 0 ||`, `true ||`,
	},
	{
		"keep the commit beside its redacted copy", journal,
		`if c.IsCopy() { return nil }`, `if true { return nil }`,
	},
}
