package projection

// schemaVersion changes with the schema, and with what the rows hold.
const schemaVersion = 13

// Times are Unix nanoseconds, and blobs are MessagePack.
const schema = `
CREATE TABLE progress (
	version  TEXT    NOT NULL,
	stream   INTEGER NOT NULL, -- when the stream was created
	sequence INTEGER NOT NULL, -- the last message of it that the rows reflect
	landmark BLOB              -- what that message is known by
) STRICT;

CREATE TABLE families (
	project     TEXT    NOT NULL,
	thread      TEXT    NOT NULL,
	status      TEXT    NOT NULL, -- '' if the thread was never created
	agent       TEXT    NOT NULL,
	updated_at  INTEGER NOT NULL,
	broken      TEXT    NOT NULL, -- why the journal cannot be continued, or ''
	summary     BLOB,             -- NULL if the thread was never created
	state       BLOB    NOT NULL,
	quarantines INTEGER NOT NULL,
	PRIMARY KEY (project, thread)
) STRICT;
CREATE INDEX families_by_activity ON families (project, updated_at, thread) WHERE status != 'archived';
CREATE INDEX families_by_status ON families (project, status, updated_at, thread);
CREATE INDEX families_by_agent ON families (project, agent, updated_at, thread) WHERE status != 'archived';
CREATE INDEX families_by_both ON families (project, agent, status, updated_at, thread);
CREATE INDEX quarantined ON families (quarantines) WHERE quarantines > 0;

CREATE TABLE folders (
	project TEXT NOT NULL,
	thread  TEXT NOT NULL,
	node    TEXT NOT NULL,
	PRIMARY KEY (project, thread, node)
) STRICT, WITHOUT ROWID;
CREATE INDEX folders_by_node ON folders (project, node);

-- A deleted family has a row here. Its runs and its audit stay, without their texts.
CREATE TABLE tombstones (
	project TEXT NOT NULL,
	thread  TEXT NOT NULL,
	PRIMARY KEY (project, thread)
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
	id      INTEGER PRIMARY KEY, -- in the stream's order
	project TEXT    NOT NULL,
	thread  TEXT    NOT NULL,
	seq     INTEGER NOT NULL,
	child   TEXT    NOT NULL,
	type    TEXT    NOT NULL,
	event   BLOB    NOT NULL,
	UNIQUE (project, thread, seq)
) STRICT;
CREATE INDEX events_by_child ON events (project, thread, child, seq);
CREATE INDEX plans ON events (project, thread, child, seq) WHERE type = 'agent.plan';

CREATE TABLE passages (
	id      INTEGER PRIMARY KEY, -- of the event at which it begins
	project TEXT    NOT NULL,
	thread  TEXT    NOT NULL,
	child   TEXT    NOT NULL,
	seq     INTEGER NOT NULL,
	message TEXT    NOT NULL, -- its id, if the passage is one, or the key of a title
	draft   INTEGER NOT NULL, -- 1 for a part of the message that the agent can still take back
	growing INTEGER NOT NULL, -- 1 for a reply that may go on, and is not in words yet
	text    TEXT    NOT NULL
) STRICT;
CREATE INDEX messages ON passages (project, thread, message) WHERE message != '';
CREATE INDEX drafts ON passages (project, thread, child) WHERE draft;
CREATE INDEX growing_by_child ON passages (project, thread, child) WHERE growing;
CREATE INDEX growing_by_age ON passages (project) WHERE growing;

-- A row has the id of its passage.
CREATE VIRTUAL TABLE words USING fts5 (terms, content = '', columnsize = 0, detail = none, tokenize = ascii);
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
CREATE VIRTUAL TABLE word_list USING fts5vocab (words, instance);

CREATE TABLE runs (
	project       TEXT    NOT NULL,
	thread        TEXT    NOT NULL,
	child         TEXT    NOT NULL,
	seq           INTEGER NOT NULL, -- of the event that dispatched it
	dispatched_at INTEGER NOT NULL,
	agent         TEXT    NOT NULL,
	input_tokens  INTEGER NOT NULL,
	output_tokens INTEGER NOT NULL,
	cache_reads   INTEGER NOT NULL,
	cache_writes  INTEGER NOT NULL,
	thoughts      INTEGER NOT NULL,
	partial       INTEGER NOT NULL,
	costs         TEXT,             -- a JSON object, by currency
	run           BLOB    NOT NULL,
	PRIMARY KEY (project, thread, child, seq)
) STRICT, WITHOUT ROWID;
CREATE INDEX runs_by_age ON runs (project, dispatched_at);

CREATE TABLE requests (
	project   TEXT    NOT NULL,
	thread    TEXT    NOT NULL,
	number    INTEGER NOT NULL,
	raised_at INTEGER NOT NULL,
	request   BLOB    NOT NULL,
	PRIMARY KEY (project, thread, number)
) STRICT;
CREATE INDEX requests_by_age ON requests (project, raised_at, thread, number);

CREATE TABLE audit (
	project  TEXT    NOT NULL,
	sequence INTEGER NOT NULL, -- of the commit, in the stream
	seq      INTEGER NOT NULL, -- of the event, in its family
	thread   TEXT    NOT NULL,
	time     INTEGER NOT NULL,
	entry    BLOB    NOT NULL,
	PRIMARY KEY (project, thread, seq)
) STRICT;
CREATE INDEX audit_in_order ON audit (project, sequence, seq);
CREATE INDEX audit_by_thread ON audit (project, thread, sequence, seq);

CREATE TABLE schedules (
	project  TEXT    NOT NULL,
	thread   TEXT    NOT NULL,
	id       TEXT    NOT NULL,
	seq      INTEGER NOT NULL, -- of the event that added it
	schedule BLOB    NOT NULL,
	PRIMARY KEY (project, thread, id)
) STRICT;
`
