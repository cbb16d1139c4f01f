// Package contracts is Belay's public contract: the subjects, the commands that
// travel on them, the receipts and events that come back, the limits, and the
// two encodings.
//
// Names here are only ever added. Readers ignore event types, fields, codes and
// outcomes that they do not know; Belay refuses what it does not know from a writer,
// so that a misspelt field is an error and never a silent default.
//
// Start with verbs.go, the table of all that a client can ask for, and event.go, the list
// of all that can happen. The comments in this package are also the text of docs/reference.
package contracts
