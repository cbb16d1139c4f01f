// Package model is a scripted language model: the one part of an end-to-end
// test that is not real. It speaks the APIs of Anthropic (Claude), Google
// (Gemini) and OpenAI (Responses for Codex, chat completions for opencode).
//
// A test holds a [Model] to ask what it heard and billed, and to make it fail as
// its vendor would. Replies depend on the request alone: agents send the whole
// conversation each time, and the model obeys the last directive in the user's
// messages. A directive runs from its verb to the end of the line:
//
//	SAY: text             says the text
//	RUN: command          calls the agent's shell tool
//	PARALLEL: a ;; b      calls the shell tool once for each command, in one reply
//	WRITE: /path text     creates a file with the agent's own editing tool
//	TOOL: name {json}     calls the named tool, of any MCP server, with those arguments
//	SUBAGENT: RUN: cmd    starts a native subagent, whose prompt is the rest of the line
//	PLAN: "text"          proposes a plan as Codex's models do; the text is quoted as in Go
//	SCRIPT: "code"        calls the tool exec, by which Codex's listed models reach all others
//	STREAM:               says "tick 1 ", "tick 2 ", ten a second, until the client leaves
//	STREAM: 2s            the same, but ends after that long
//	RECALL:               says "RECALLED", then a line for each earlier directive (SAY hello)
//	                      and tool result (result "output")
//	MODEL:                says "MODEL " and the name of the model that was asked for
//	FAIL: 400             answers with that HTTP status; agents retry 429 and 5xx for minutes
//
// Once its calls have results, the model says "DONE " and the results, joined
// by " | ". With no directive it says "NO DIRECTIVE". A directive that cannot
// be obeyed gets status 400 and the reason, which the agents pass on.
//
// It waits for a command that Codex calls unfinished, unless TOOL began that. It obeys a denial's
// reason that Codex's hook has given as a result.
//
// When Belay continues after a pause, the model makes the directive's calls again
// if they were allowed or have no real result. An answer that it is told counts
// as its call's result, and so does the approval of a plan.
//
// Of the presets, only claude has subagents.
//
// Agents run read-only commands without asking. To get a permission request,
// use a command that writes, such as "RUN: touch x".
package model
