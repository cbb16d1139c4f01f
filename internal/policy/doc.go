// Package policy judges what an agent asks to do. It does no I/O.
//
// A call is taken apart into steps: the programs that a command runs, the files
// that it redirects, the paths that a tool touches. Each step is judged alone,
// and the strictest result stands, so no step can make up for another.
//
// Doubt always counts against the call. An allow rule must fit a step exactly.
// A deny or ask rule reaches as far as can be seen, and where it only might
// apply, a person decides.
//
// Where no rule applies and the default is to ask, the thread's mode may allow a step
// (approvals.go, readonly.go). The files that a command's arguments name (arguments.go)
// and the targets of links (links.go) are steps too. A host is judged apart (host.go),
// and prefix.go says which commands one grant can cover.
//
// # The shell syntax that is understood
//
// Any shell may be given a command, and shells disagree: `ls &>/dev/null touch x` is one
// command to bash and two to dash. So a rule allows only these forms, which bash, dash and
// zsh read alike or refuse to run:
//
//   - Lists, pipes, ( ), { }, if, while, until and for … in. Outside substitutions, also
//     case, and comments that follow a blank or start a line and do not end in \.
//   - Text, escapes, '…', "…", *, ?, […], {a,b} and {1..9}, but no letter ranges or zsh
//     qualifiers. $'…' with no \' in it, except as a program or a redirect's file.
//   - $x, $1, $?, ${x}, ${#x}, ${x[0]} and ${x[@]}. Before [ or :a it must be ${x}. Also
//     ${x:-word}, and the same with -, :+, +, #, ##, % or %%, if the word is plain text.
//   - $(…), <(…) and >(…) as whole words, backticks around plain words, $((…)) of numbers.
//   - A \ at the end of a line, between words and after a blank.
//   - Redirects of one-digit descriptors, and &> or &>> after the last word.
//   - One here-document to a line, not empty, with a plain terminator.
//
// No rule allows anything else, nor a command that is cut, is over 32 KiB, or is known only
// when it runs, such as $cmd or `… | xargs env`. Deny and ask rules still search such text,
// with no regard to quotes. No command rule allows an assignment, export, a function, [[ … ]],
// a loop over a setting such as PATH, or ./program if the command may leave the workspace.
//
// 2>&1, /dev/null and here-documents need no rule. Any other redirect needs one with a path
// and the kind edit or read. A cd can fail, so `cd src && echo x > a` needs both src/a and a.
package policy
