package thread_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// shown are the fields of an event's data that a transcript spells out.
var shown = []string{
	"message", "request", "call", "stop", "node", "outcome", "cause", "by", "proof",
	"lane", "steer", "before", "after_cancel", "left_node", "commit", "found",
}

func describe(d thread.Decision) string {
	if d.Receipt != nil && d.Receipt.Status == contracts.Refused {
		return "refused " + string(d.Receipt.Code)
	}
	var events []string
	for _, e := range d.Events {
		events = append(events, describeEvent(e))
	}
	return cmp.Or(strings.Join(events, ", "), "nothing")
}

func describeEvent(e contracts.Event) string {
	words := []any{when(e.Child != "", e.Child+":"), e.Type, when(strings.HasPrefix(string(e.Type), "run."), e.Run)}
	var data map[string]any
	if text, err := json.Marshal(e.Data); err != nil || json.Unmarshal(text, &data) != nil {
		return "unreadable " + string(e.Type)
	}
	for _, field := range shown {
		switch value := data[field].(type) {
		case bool:
			words = append(words, field)
		case string:
			words = append(words, when(field == "lane" || field == "before" || field == "left_node", field+"=")+value)
		}
	}
	return sentence(append(words, particulars(e.Data))...)
}

func particulars(data contracts.Payload) string {
	switch data := data.(type) {
	case *contracts.EnvironmentClosing:
		return string(data.Reason)
	case *contracts.ChildCreated:
		return sentence(data.Kind, when(data.Parent != "", "under "+data.Parent))
	case *contracts.ChildEnded:
		if data.Diff != nil {
			return sentence(quoted(data.Result), "with diff", data.Diff.Text)
		}
		return quoted(data.Result)
	case *contracts.RunEnded:
		if c := data.Changes; c != nil && !c.Empty() {
			return c.From + ".." + c.Commit
		}
		return nextTime(data.ResumesAt)
	case *contracts.ThreadConfigured:
		return sentence(data.Agent, data.Model, data.Effort, when(data.Plan, "planning"), data.Approvals)
	case *contracts.RequestRaised:
		return data.Host
	case *contracts.RequestRepeated:
		return when(data.Call == "" && data.Wait == 0, "given up")
	case *contracts.RequestPending:
		return quoted(data.Prefix)
	case *contracts.EnvironmentReleased:
		return list("ending", data.Ended)
	case *contracts.ThreadTitled:
		return quoted(data.Title)
	case *contracts.AgentNotice:
		sentence, _, _ := strings.Cut(data.Text, ", ")
		return when(strings.HasPrefix(sentence, "limits."), quoted(sentence))
	case *contracts.CheckpointTaken:
		return when(data.Omitted != "", "without "+data.Omitted)
	case *contracts.SaveEnded:
		return quoted(data.Unsaved)
	case *contracts.WorkDiscarded:
		return sentence(quoted(data.Unsaved), when(data.Kept, "with kept folders"))
	case *contracts.ThreadMoved:
		return when(data.Lost != "", "losing "+quoted(data.Lost))
	case *contracts.RewindRequested:
		return sentence(data.Rewind, when(data.Base != "", "base "+data.Base), quoted(data.Unsaved))
	case *contracts.ThreadRewound:
		return sentence(data.Rewind, "number", data.Number, when(data.Saved.Commit != "", "saved "+data.Saved.Commit), quoted(data.Unsaved))
	case *contracts.RewindFailed:
		return sentence(data.Rewind, quoted(data.Error))
	case *contracts.MessageQueued:
		return list("with", data.Results)
	case *contracts.MessageEdited:
		return list("with", data.Results)
	case *contracts.QueueHeld:
		return quoted(data.Reason)
	case *contracts.StopRequested:
		return sentence(list("sparing", data.Spared), quoted(data.Reason))
	case *contracts.TaskAwaited:
		return list("for", data.Children)
	case *contracts.TaskAnswered:
		var tasks []string
		for _, task := range data.Tasks {
			tasks = append(tasks, sentence(task.Task, task.Status, quoted(task.Result), when(task.New, "new")))
		}
		return sentence(list("", tasks), quoted(data.Error))
	case *contracts.ScheduleAdded:
		return nextTime(data.NextAt)
	case *contracts.ScheduleFired:
		return sentence(quoted(data.Skipped), nextTime(data.Next))
	}
	return ""
}

func describeUsage(u contracts.Usage) string {
	kinds := fmt.Sprintf("%d+%d+%d+%d+%d", u.InputTokens, u.CacheReadTokens, u.CacheWriteTokens, u.OutputTokens, u.ThoughtTokens)
	return sentence(kinds, when(u.Cost != nil, fmt.Sprint("cost ", u.Cost[""])), when(u.Partial, "partial"))
}

func quoted(text string) string { return when(text != "", strconv.Quote(text)) }

func list(word string, items []string) string {
	return when(len(items) > 0, word+" ["+strings.Join(items, "; ")+"]")
}

func nextTime(at time.Time) string { return when(!at.IsZero(), at.Format("next Jan 2 15:04")) }

func sentence(words ...any) string { return strings.Join(strings.Fields(fmt.Sprintln(words...)), " ") }

func when(condition bool, word string) string {
	if condition {
		return word
	}
	return ""
}
