package thread_test

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

var sandboxes = map[string]contracts.Sandbox{
	"all":  {Walls: contracts.AllWalls},
	"some": {Walls: []contracts.Wall{contracts.WallFiles}, Unwalled: "it can reach any host"},
}

// items are what a "report" line can list.
var items = map[string]func(*driver, phrase) wire.Item{
	"ready": func(d *driver, p phrase) wire.Item {
		return wire.Item{Ready: &contracts.EnvironmentReady{
			Epoch: d.family.Epochs, Session: cmp.Or(p.options["session"], "session"),
			CanSteer: p.word(0) == "steerable", BatchApprovals: p.word(0) == "batching", Checkpoints: p.word(0) != "outdated",
			Commits:  p.word(0) != "outdated" && p.word(0) != "files-only",
			Sandbox:  sandboxes[p.options["walls"]],
			Restored: p.options["restored"], Tokens: contracts.Coverage(p.options["tokens"]), Cost: contracts.Coverage(p.options["cost"]),
		}}
	},
	"text": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Text: &contracts.AgentText{Text: cmp.Or(p.word(0), "hi"), Begins: p.word(1) == "begins", Replaces: p.word(1) == "replaces"}}
	},
	"thought": func(*driver, phrase) wire.Item { return wire.Item{Thought: &contracts.AgentThought{Text: "hm"}} },
	"notice":  func(*driver, phrase) wire.Item { return wire.Item{Notice: &contracts.AgentNotice{Text: "cut"}} },
	"plan":    func(*driver, phrase) wire.Item { return wire.Item{Plan: &contracts.AgentPlan{}} },
	"usage": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Usage: &contracts.AgentUsage{
			OutputTokens: int64(p.amount("tokens")), InputTokens: int64(p.amount("input")), ThoughtTokens: int64(p.amount("thought")),
			CacheReadTokens: int64(p.amount("cached")), CacheWriteTokens: int64(p.amount("written")), Cost: p.amount("cost"), Partial: p.word(0) == "partial",
		}}
	},
	"offer": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Offered: &contracts.AgentOffered{Offer: contracts.Offer{
			Models: []string{"large", "small"}, Efforts: []string{"low", "high"}, Modes: []string{"default"}, Barred: []string{"logout"},
			AnyModel: p.word(0) == "open", CanPlan: p.word(0) == "planning",
		}}}
	},
	"chose": func(_ *driver, p phrase) wire.Item {
		choice := &contracts.Choice{Model: p.options["model"], Approvals: contracts.Approvals(p.options["approvals"])}
		if plan := p.options["plan"]; plan != "" {
			choice.Plan = new(plan == "yes")
		}
		return wire.Item{Chose: choice}
	},
	"title": func(_ *driver, p phrase) wire.Item { return wire.Item{Title: p.word(0)} },
	"session": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Session: &contracts.SessionChanged{Session: p.word(0), Cleared: p.word(1) == "cleared"}}
	},
	// "kept a" is the copy whose id begins so.
	"kept": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Kept: &contracts.SessionSaved{Session: cmp.Or(p.options["session"], "session"), Copy: strings.Repeat(p.word(0), 64)}}
	},
	"background": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Background: &contracts.AgentBackground{Commands: p.words}}
	},
	"began":  func(*driver, phrase) wire.Item { return wire.Item{Began: true} },
	"joined": func(*driver, phrase) wire.Item { return wire.Item{Joined: true} },
	"waiting": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Waiting: &contracts.ModelWaiting{Cause: contracts.Cause(p.word(0)), Detail: "it tries again"}}
	},
	"call": func(_ *driver, p phrase) wire.Item {
		return wire.Item{ToolStarted: &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: p.word(0), Running: p.word(1) == "running"}}}
	},
	"update": func(_ *driver, p phrase) wire.Item {
		return wire.Item{ToolUpdated: &contracts.ToolUpdated{ToolCall: contracts.ToolCall{Call: p.word(0), Running: p.word(1) == "running"}}}
	},
	"result": func(_ *driver, p phrase) wire.Item {
		outcome := contracts.ToolOutcome(cmp.Or(p.word(1), "completed"))
		return wire.Item{ToolEnded: &contracts.ToolEnded{Call: p.word(0), Outcome: outcome, AfterCancel: p.word(2) == "late"}}
	},
	"ask":      asks(contracts.KindApproval, ""),
	"question": asks(contracts.KindQuestion, `{"enum":["red","blue"]}`),
	"tool":     asks(contracts.KindTool, ""),
	// "connect a" is a connection to that host which began in the current run, unless run= says otherwise.
	"connect": func(d *driver, p phrase) wire.Item {
		run, given := p.options["run"]
		if orders := d.family.Orders(d.child); !given && orders.Claimed {
			run = orders.Run
		}
		return wire.Item{Connection: &wire.Connection{
			Host: p.word(0), Fingerprint: wire.HostFingerprint(p.word(0)), Run: run, GaveUp: p.word(1) == "gone",
		}}
	},
	"withdraw": func(d *driver, p phrase) wire.Item {
		wait := p.number("wait", d.waits)
		d.seat().givenUp = append(d.seat().givenUp, wait)
		return wire.Item{Withdrawn: wait}
	},
	// The agent declines the oldest steer that it was given.
	"decline": func(d *driver, _ phrase) wire.Item {
		if len(d.seat().steers) == 0 {
			return wire.Item{}
		}
		declined := d.seat().steers[0]
		d.seat().steers = slices.Delete(d.seat().steers, 0, 1)
		return wire.Item{Declined: &declined}
	},
	// "finished refusal" has that stop reason, and reset=1h is from now.
	"finished": func(d *driver, p phrase) wire.Item {
		turn := &wire.Finished{StopReason: p.word(0), Error: cmp.Or(p.options["error"], p.options["cause"]), Cause: contracts.Cause(p.options["cause"])}
		if reset := p.options["reset"]; reset != "" {
			turn.ResetAt = d.now.Add(d.duration(reset, ""))
		}
		return wire.Item{Finished: turn}
	},
	"closing": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Closing: &contracts.EnvironmentClosing{
			Reason: contracts.CloseReason(p.word(0)), Error: cmp.Or(p.options["error"], p.options["cause"]), Cause: contracts.Cause(p.options["cause"]),
		}}
	},
	"fenced": func(*driver, phrase) wire.Item {
		return wire.Item{Fenced: true, Closing: &contracts.EnvironmentClosing{Reason: contracts.CloseFailure, Error: "no heartbeat"}}
	},
	"released": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Released: &wire.Released{Stderr: p.options["stderr"], Ended: slices.Repeat([]string{"vite"}, int(p.number("ended", 0)))}}
	},
	// "saved 2" is the second checkpoint, k2.
	"saved": func(d *driver, p phrase) wire.Item {
		taken := &contracts.CheckpointTaken{Checkpoint: contracts.Checkpoint{Commit: "k" + p.word(0), Base: p.options["base"], Began: p.options["began"]}}
		taken.Found, taken.Omitted = p.word(1) == "found", p.options["omit"]
		taken.Number, _ = strconv.ParseUint(p.word(0), 10, 64)
		if d.child != "" && p.options["diff"] != "" {
			taken.Diff = &contracts.Patch{Text: p.options["diff"], Whole: &contracts.Blob{Object: "whole"}}
		}
		return wire.Item{Saved: taken}
	},
	"prepared": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Prepared: &contracts.WorkspacePrepared{Checkpoint: contracts.Checkpoint{Base: p.options["base"]}}}
	},
	"unsaved": func(*driver, phrase) wire.Item {
		return wire.Item{Unsaved: &contracts.CheckpointFailed{Error: "too large"}}
	},
	"remade":   func(*driver, phrase) wire.Item { return wire.Item{Remade: true} },
	"unproven": func(*driver, phrase) wire.Item { return wire.Item{Unproven: "the shim died"} },

	// Any item is a native subagent's if it has sub=KEY.
	"subagent": func(_ *driver, p phrase) wire.Item {
		return wire.Item{Subagent: &wire.Subagent{Parent: p.options["parent"], Ended: contracts.ChildOutcome(p.word(0))}}
	},
	"start_task": aboutTasks, "check_task": aboutTasks, "wait_task": aboutTasks, "message_task": aboutTasks, "stop_task": aboutTasks,
}

func aboutTasks(d *driver, p phrase) wire.Item {
	d.waits++
	return wire.Item{Task: &wire.TaskCall{
		Wait: p.number("wait", d.waits), Verb: wire.TaskVerb(p.name), Task: p.word(0), Agent: "shell", Text: cmp.Or(p.options["text"], "hello"),
		Checkout: p.options["checkout"] != "",
	}}
}

// asks makes an item such as "ask c1 for=ls". Calls for the same thing are
// identical, "for=?" has no fingerprint, and "late" is after the cancel.
func asks(kind contracts.RequestKind, schema contracts.Value) func(*driver, phrase) wire.Item {
	return func(d *driver, p phrase) wire.Item {
		what := cmp.Or(p.options["for"], p.word(0))
		raised := &contracts.RequestRaised{Ask: contracts.Ask{
			Kind: kind, Call: p.word(0), Schema: schema, Fingerprint: when(what != "?", what),
			Action: contracts.Action{Title: what, Input: `{"a":[1,"b"]}`, Plan: p.options["plan"], Command: p.options["command"]},
		}}
		if p.word(1) != "late" {
			d.waits++
			raised.Waiting = contracts.Waiting{Wait: d.waits, PatienceMS: d.duration(p.options["patience"], "0s").Milliseconds()}
		}
		return wire.Item{Asked: raised}
	}
}
