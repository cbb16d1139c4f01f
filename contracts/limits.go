package contracts

// The limits on what a client sends. With those on a thread, they keep every commit within
// NATS's default max_payload of 1 MiB.
const (
	// MaxName is the length of a project, thread, pool, node or agent name, in ASCII letters,
	// digits, _ and -. Past it: CodeInvalid.
	MaxName = 128
	// MaxLabel is the size in bytes of an id, an actor, a title, a model, an effort or a git ref.
	// Past it: CodeTooLarge.
	MaxLabel = 256
	// MaxPath is the size of a workspace's folder or repository URL. Past it: CodeInvalid.
	MaxPath = 4 << 10
	// MaxReason is the size of the reason for a decision. Past it: CodeTooLarge.
	MaxReason = 4 << 10
	// MaxBody is the size of a command. Past it: CodeTooLarge.
	MaxBody = 256 << 10
	// MaxValues is the number of values in a command, a query or a call of a thread's tool, at any
	// depth. A list, an object and a key count as one each. Past it: CodeTooLarge, or a tool error.
	MaxValues = 30_000
	// MaxDepth is how deep a free-form value may nest. Past it: CodeInvalid.
	MaxDepth = 64
	// MaxAttachments is the number of attachments to one message. Past it: CodeTooLarge.
	MaxAttachments = 32
	// MaxAttachment is the size of one attachment. Past it: CodeTooLarge.
	MaxAttachment = 32 << 20
	// MaxScheduleText is the size of a scheduled message. Past it: CodeTooLarge.
	MaxScheduleText = 8 << 10
	// MaxSearch is the size of a search's text. Past it: CodeTooLarge.
	MaxSearch = 1 << 10
	// MaxPage is the number of events or rows in one answer. The rest are on the next page.
	MaxPage = 1000
	// MaxPageBytes is the size from which a page over HTTP takes no more events or rows.
	MaxPageBytes = 1 << 20
)

// The limits on a thread's own tools. What an earlier release stored past them is still read.
const (
	// MaxTools is the number of tools that a thread may declare. Past it: CodeTooLarge.
	MaxTools = 64
	// MaxToolBytes is the size of their descriptions and schemas together. Past it: CodeTooLarge.
	MaxToolBytes = 128 << 10
	// MaxSubschemas is the number of objects and booleans in one JSON Schema. Past it: CodeInvalid.
	MaxSubschemas = 2000
	// MaxToolSubschemas is their number in all the schemas of a thread's tools. Past it: CodeInvalid.
	MaxToolSubschemas = 6000
	// MaxPatterns is the length of their patterns together, with repeats written out. Unicode
	// classes count as more. Past it: CodeInvalid.
	MaxPatterns = 100_000
	// MaxCheckSteps is the number of steps in the check of a value against a schema. A step is one
	// part of the value against one subschema, or 100 pairs of a text's and a pattern's characters.
	// Past it: CodeInvalid, or a tool error.
	MaxCheckSteps = 200_000
)

// The limits on a thread and its family.
const (
	// MaxQueue is the number of messages that may wait on one thread. Past it: CodeQueueFull.
	MaxQueue = 1000
	// MaxQueueBytes is their size together, as events. Past it: CodeQueueFull.
	MaxQueueBytes = 384 << 10
	// MaxSchedules is the number of schedules of one thread. Past it: CodeTooLarge.
	MaxSchedules = 16
	// MaxRewinds is the number of rewinds that a thread may ever have. Past it: CodeTooLarge.
	MaxRewinds = 500
	// MaxResumes is how often in a row a thread goes on by itself after a usage limit.
	MaxResumes = 5
	// MaxOpenCalls is the number of unfinished tool calls in one run. Past it, the run fails.
	MaxOpenCalls = 512
	// MaxOpenRequests is the number of unsettled requests in one family, besides those for hosts. Past it,
	// the run fails.
	MaxOpenRequests = 256
	// MaxOpenHosts is the number of unsettled requests for hosts of one thread. Its family may have four times
	// as many. Past it, a connection to any further host is refused.
	MaxOpenHosts = 16
	// MaxOpenStops is the number of unsettled Stops in one family. Past it: CodeBusy.
	MaxOpenStops = 10_000
	// MaxInline is the size from which a call's input or output is kept in the object store, with
	// only its beginning in the journal.
	MaxInline = 32 << 10
	// MaxChildren is the number of children that a family may ever have, native and ended ones
	// included, and of the messages from parents that may wait in it. Past it: a tool error. For a
	// native child, the run fails.
	MaxChildren = 500
	// MaxResult is how much a parent gets of a task's last reply, and of its diff. It gets the end
	// of a longer reply, and reads the rest with check_task. A longer diff is cut, and comes whole as
	// a file if that is no larger than an attachment. `belay diff` has it all.
	MaxResult = 16 << 10
)
