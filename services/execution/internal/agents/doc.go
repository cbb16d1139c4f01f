// Package agents turns an agent's name and the configuration into a launch:
// the program, its arguments and environment, and what to tell it over ACP.
//
// Belay can only gate the calls that an agent asks about, and every vendor's
// agent can be set never to ask. A preset therefore overrides the settings of the user
// and of the repository for one launch, without touching the files that hold them.
//
// Each preset names the variables that its agent inherits, and the commands that are barred.
// These habits of the agents show through, besides those in docs/reference/agents.md:
//
//   - All but Claude and Qwen Code lose what they say between turns, as ACP has no end for
//     such a turn. A session is in HOME, so only a node with those files can restore it.
//   - Claude's turn stays open until its background subagents have ended and it has replied
//     to their results. Its background commands keep its environment for at least an hour.
//     Its usage is partial after a Stop or a pause in mid-turn, or if the turn ends before
//     the session's title is made. Its AskUserQuestion arrives as a form. The time-out that
//     is set for Belay's MCP server applies to the user's other servers too.
//   - Codex has efforts only for the models that it lists. Its commands have no terminal and no
//     input. A call that a user's hook denies is asked about too, as all hooks run at once.
//   - Gemini forgets a turn that was cancelled in mid-reply. Its plan is not shown if it is
//     set to keep that in a folder that git ignores.
//   - opencode and Qwen Code pass an image on only if they know that the model takes images.
//     OPENCODE_CONFIG_CONTENT and Qwen Code's system settings must be JSON without comments.
package agents
