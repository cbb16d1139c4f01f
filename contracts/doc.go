// Package contracts is Belay's public contract: the subjects, the commands that
// travel on them, the receipts and events that come back, the limits, and the
// two encodings.
//
// Names here are only ever added. Readers ignore event types, fields, codes and
// outcomes that they do not know; writers are held to the letter, so that a
// misspelt field is an error and never a silent default.
package contracts
