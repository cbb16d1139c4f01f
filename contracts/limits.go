package contracts

// The limits. Together they keep every commit within NATS's default
// max_payload of 1 MiB.
const (
	// MaxName is the length of a project, thread, pool, node or agent name.
	MaxName = 128
	// MaxLabel is the size in bytes of an id, an actor, a title or a model.
	MaxLabel = 256
	// MaxReason is the size in bytes of the reason for a decision.
	MaxReason = 4 << 10
	// MaxBody is the size in bytes of a command.
	MaxBody = 256 << 10
	// MaxValues is the number of values in a command or a query, at any depth.
	// A list, an object and a key count as one each.
	MaxValues = 30_000
	// MaxDepth is how deep a free-form value may nest.
	MaxDepth = 64

	// MaxQueue is the number of messages that may wait on one thread.
	MaxQueue = 1000
	// MaxQueueBytes is their size together, as events.
	MaxQueueBytes = 384 << 10
	// MaxAttachments is the number of attachments to one message.
	MaxAttachments = 32
	// MaxAttachment is the size in bytes of one attachment.
	MaxAttachment = 32 << 20

	// MaxTools is the number of tools that a thread may declare.
	MaxTools = 64
	// MaxToolBytes is the size of their descriptions and schemas together.
	MaxToolBytes = 128 << 10
	// MaxSubschemas is the number of objects and booleans in one JSON Schema.
	MaxSubschemas = 2000
	// MaxToolSubschemas is their number in all the schemas of a thread's tools.
	MaxToolSubschemas = 6000
	// MaxPatterns is the length of their patterns together, with repeats written out.
	MaxPatterns = 100_000
	// MaxCheckSteps bounds the check of a value against a schema. A step is one part of
	// the value against one subschema, or 100 pairs of a text's and a pattern's characters.
	MaxCheckSteps = 200_000

	// MaxOpenCalls is the number of unfinished tool calls in one run.
	MaxOpenCalls = 512
	// MaxOpenRequests is the number of unsettled requests in one family.
	MaxOpenRequests = 256
	// MaxOpenStops is the number of unsettled Stops in one family.
	MaxOpenStops = 10_000
	// MaxInline is the size in bytes from which a call's input or output is
	// kept in the object store, with only its beginning in the journal.
	MaxInline = 32 << 10

	// MaxChildren is the number of children that a family may ever have.
	MaxChildren = 500
	// MaxResult is how many bytes of a task's last reply its parent gets.
	MaxResult = 16 << 10
	// MaxRewinds is the number of rewinds that a thread may ever have.
	MaxRewinds = 500
	// MaxResumes is how often in a row a thread goes on by itself after a usage limit.
	MaxResumes = 5
	// MaxSchedules is the number of schedules of one thread.
	MaxSchedules = 16
	// MaxScheduleText is the size in bytes of a scheduled message.
	MaxScheduleText = 8 << 10

	// MaxSearch is the size in bytes of a search's text.
	MaxSearch = 1 << 10
	// MaxPage is the number of events or rows in one answer.
	MaxPage = 1000
	// MaxPageBytes is the size from which a page over HTTP takes no more of them.
	MaxPageBytes = 1 << 20
)
