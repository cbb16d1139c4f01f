package toolserver

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
)

// answerRoom is the weight that every agent passes to its model uncut, with room for what
// it wraps around it. Codex cuts a tool's output at 10,000 tokens, or with some models
// at 10,000 bytes. The others allow at least 25,000 characters and 1,000 lines.
const answerRoom = 8000

// cutMark begins a result whose own beginning is left out, by dispatch or here.
const cutMark = "…"

// weightOf counts a character as in a JSON string, which is how Codex measures it.
func weightOf(r rune) int {
	switch {
	case r == '\n':
		return 10 // That makes 800 lines at most.
	case r < ' ':
		return len(`\u0000`)
	case r == '"', r == '\\':
		return 2
	}
	return utf8.RuneLen(r)
}

// fitting returns how many bytes at the start of text are within answerRoom.
func fitting(text string) int {
	weight := 0
	for i, r := range text {
		if weight += weightOf(r); weight > answerRoom {
			return i
		}
	}
	return len(text)
}

// answer is what the task tools say.
type answer struct {
	Tasks []contracts.Task `json:"tasks"`
	// Unlisted are the ids of those for which there is no room.
	Unlisted string `json:"unlisted,omitempty"`
	Note     string `json:"note,omitempty"`
}

// describe says as much of the tasks as fits, and how to get the rest.
func describe(tasks []contracts.Task) string {
	const leastShare = 128
	for share, listed := answerRoom, len(tasks); ; {
		text, _ := json.Marshal(abridge(tasks, listed, share)) // It is only strings.
		switch {
		case fitting(string(text)) == len(text), listed == 0:
			return string(text)
		case share > leastShare:
			share -= share / 8
		default:
			listed -= 1 + listed/8
		}
	}
}

// abridge gives each text of the first tasks a share of bytes.
func abridge(tasks []contracts.Task, listed, share int) answer {
	a := answer{Tasks: append([]contracts.Task{}, tasks[:listed]...)}
	for i := range a.Tasks {
		task := &a.Tasks[i]
		if len(task.Result) > share {
			task.Result = cutMark + strings.ToValidUTF8(task.Result[len(task.Result)-share:], "")
		}
		task.Error = contracts.Abridge(task.Error, share)
		if diff := task.Diff; diff != nil && len(diff.Text) > share {
			task.Diff = &contracts.Patch{Text: contracts.Abridge(diff.Text, share), Cut: true, File: diff.File}
		}
	}
	if slices.ContainsFunc(a.Tasks, func(t contracts.Task) bool { return IsCut(t) || strings.HasSuffix(t.Error, cutMark) }) {
		a.Note = "A text with " + cutMark + " is cut. To read all of it, call check_task with its task and page 1. "
	}
	for _, task := range tasks[listed:] {
		a.Unlisted += task.Task + " "
	}
	if a.Unlisted != "" {
		a.Note += "There was no room for the unlisted tasks: call check_task for each."
	}
	a.Unlisted, a.Note = strings.TrimSpace(a.Unlisted), strings.TrimSpace(a.Note)
	return a
}

// IsCut reports whether a task's Result is only the end of its reply.
func IsCut(task contracts.Task) bool { return strings.HasPrefix(task.Result, cutMark) }

// A book is one task's whole result, in pages.
type book struct {
	task  string
	pages []string
}

func bookOf(task contracts.Task, reply string) *book {
	if task.Error != "" {
		reply += "\n\nIts error: " + task.Error
	}
	b := &book{task: task.Task}
	for rest := reply; rest != "" || b.pages == nil; {
		end := fitting(rest)
		if line := strings.LastIndexByte(rest[:end], '\n'); end < len(rest) && line > end/2 {
			end = line + 1
		}
		b.pages, rest = append(b.pages, rest[:end]), rest[end:]
	}
	return b
}

func (b *book) page(n int) (string, error) {
	if n > len(b.pages) {
		return "", fmt.Errorf("the result of %s has no page %d: choose one from 1 to %d", b.task, n, len(b.pages))
	}
	return fmt.Sprintf("The result of %s, page %d of %d:\n%s", b.task, n, len(b.pages), b.pages[n-1]), nil
}
