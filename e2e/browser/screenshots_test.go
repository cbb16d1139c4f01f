//go:build screenshots

package browser

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/browser/internal/chromium"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/internal/wire"
)

var folder = flag.String("screenshots", "screenshots", "the folder for the pictures")

func TestScreenshots(t *testing.T) {
	s := deploy(t, harness.Options{Config: "execution: {node: node-1, cancel_grace: 10m, stop_timeout: 1s}"})
	require.NoError(t, os.MkdirAll(*folder, 0o750))
	shoot(t, s.arrive("/"), "signin")
	admin := s.visit("admin", "/p/default")
	shoot(t, admin, "threads-empty")

	s.stageEndings()
	s.stageQuestion()
	s.stageWork()
	lost, stuck := s.begin("load-test", "Run the load test against staging")
	stuck.IgnoreCancel()
	lost.AwaitStop(lost.Stop())

	for name, path := range map[string]string{
		"threads": "/p/default", "search": "/p/default?q=retry", "new": "/p/default/new", "inbox": "/inbox", "nodes": "/nodes",
		"thread": "/p/default/t/fix-retries", "child": "/p/default/t/fix-retries?child=c1", "question": "/p/default/t/release",
		"stopped": "/p/default/t/migrate", "quarantined": "/p/default/t/load-test", "not-found": "/p/default/t/nothing",
	} {
		admin.Open(s.Projection.URL() + path)
		shoot(t, admin, name)
	}
	stuck.EndCancelled()
	lost.Await("thread.recovered")
}

func shoot(t *testing.T, person chromium.Person, name string) {
	t.Helper()
	for _, width := range []int{1280, 375} {
		person.Resize(width, 800)
		for _, scheme := range []string{"light", "dark"} {
			file := filepath.Join(*folder, fmt.Sprintf("%s-%d-%s.png", name, width, scheme))
			require.NoError(t, os.WriteFile(file, person.Screenshot(scheme), 0o600))
		}
	}
}

func (s site) stageEndings() {
	done, turn := s.begin("changelog", "Write the changelog for 2.4")
	turn.Say("The changelog has 14 entries, grouped by package.")
	turn.EndHaving(8200, 940)
	done.RequireEnd("r1", contracts.RunCompleted)

	failed, turn := s.begin("bump-deps", "Update the dependencies, and fix what breaks")
	turn.Fail("the model is overloaded")
	failed.RequireEnd("r1", contracts.RunFailed)

	stopped, turn := s.begin("migrate", "Move the invoices to the new schema")
	turn.Say("I will start with a dry run.")
	turn.Update(puppet.Call("dry", "./migrate --dry-run invoices"))
	stopped.Await("tool.started")
	stopped.SendAs(contracts.ModeQueue, "Then do the same for the receipts")
	stopped.AwaitStop(stopped.Stop())

	running, turn := s.begin("docs", "Document the retry settings")
	turn.Say("Reading the configuration code first.")
	running.Await("agent.text")
}

func (s site) stageQuestion() {
	thread, turn := s.begin("release", "Prepare the release")
	turn.Elicit("Where should 2.4 go first?", `{"type": "object", "required": ["target"], "properties": {
		"target": {"type": "string", "title": "Target", "enum": ["staging", "canary", "production"]},
		"share": {"type": "integer", "title": "Share of traffic", "description": "In per cent."},
		"notify": {"type": "boolean", "title": "Tell the customers"}}}`)
	thread.AwaitPending("q1")
}

const findings = "## What is wrong\n\nThe client retries **at once**, so all five attempts land in the same outage.\n\n" +
	"1. `backoff` is computed but never used\n2. A `429` is treated as final, against [RFC 6585](https://www.rfc-editor.org/rfc/rfc6585)\n\n" +
	"| Attempt | Now | Wanted |\n|---|---|---|\n| 2 | 0 ms | 200 ms |\n| 3 | 0 ms | 400 ms |\n\n" +
	"```go\nwait := min(base<<attempt, 30*time.Second)\n```\n"

func (s site) stageWork() {
	thread, turn := s.begin("fix-retries", "The webhook client gives up too early. Find out why the retry test is flaky.")
	turn.Update(puppet.Object{"sessionUpdate": "agent_thought_chunk", "content": puppet.Object{"type": "text", "text": "Reproduce it before reading any code."}})
	turn.Update(puppet.Call("test", "go test ./webhook -run Retry -count 20"))
	turn.Update(puppet.Result("test", "--- FAIL: TestRetry (0.02s)\n    retry_test.go:41: got 5 attempts in 3ms, want them spread over 3s\nFAIL\texample.com/shop/webhook\t0.412s\n"))
	turn.Say(findings)
	turn.Update(puppet.Cost(0.42))
	turn.EndHaving(48210, 3105)
	thread.RequireEnd("r1", contracts.RunCompleted)

	thread.Send("Good. Fix both, and push a branch.")
	turn = s.Puppet.Turn()
	turn.Update(puppet.Object{"sessionUpdate": "plan", "entries": []puppet.Object{
		{"content": "Wait between attempts", "status": "completed", "priority": "high"},
		{"content": "Push a branch", "status": "in_progress", "priority": "medium"},
		{"content": "Open a pull request", "status": "pending", "priority": "low"},
	}})
	edit := puppet.Edit("edit", "webhook/retry.go")
	edit["content"] = []puppet.Object{{
		"type": "diff", "path": "webhook/retry.go",
		"oldText": "for attempt := range 5 {\n\tif err = send(); err == nil {\n\t\treturn nil\n\t}\n\t_ = backoff(attempt)\n}\n",
		"newText": "for attempt := range 5 {\n\tif err = send(); !temporary(err) {\n\t\treturn err\n\t}\n\t<-time.After(backoff(attempt))\n}\n",
	}}
	turn.Update(edit)
	turn.Update(puppet.Object{"sessionUpdate": "tool_call_update", "toolCallId": "edit", "status": "completed"})
	reviewer := turn.Spawn("Review the other callers")
	reviewer.Say("Two other callers use `send`, and both handle the error.")
	reviewer.End()
	turn.Say("The test now passes 200 times in a row.")
	turn.Ask("push", "git push --set-upstream origin fix-retries")
	thread.AwaitPending("q1")
	thread.SendAs(contracts.ModeQueue, "Add a line to the changelog")
	thread.SendAs(contracts.ModeQueue, "Then see whether the mail client has the same fault")
}

func TestScreenshotsOfPlansAndLimits(t *testing.T) {
	s := deploy(t, harness.Options{})
	require.NoError(t, os.MkdirAll(*folder, 0o750))
	planning := s.stage("planning", "Plan a fix for the retries")
	planning.report(offer, wire.Item{Chose: &contracts.Choice{Plan: new(true)}})
	planning.ask("plan", contracts.Action{Title: "Ready to code?", Plan: findings})
	planning.ask("write", contracts.Action{Title: "Write retry.go", Diffs: []contracts.Diff{
		{Path: "webhook/retry.go", Old: "package webhook\n\nconst attempts = 5\n", New: "package hook\n"}, {Path: "webhook/old.go", Old: "package webhook\n"},
	}})
	planning.AwaitPending("q2")
	limited := s.stage("limited", "Move the invoices to the new schema")
	limited.report(
		wire.Item{Notice: &contracts.AgentNotice{Text: "limits.cost cannot stop agent puppet, which does not report its cost. limits.run_time can."}},
		wire.Item{Text: &contracts.AgentText{Text: "The dry run goes on in the background."}},
		wire.Item{Background: &contracts.AgentBackground{Commands: []string{"./migrate --dry-run invoices"}}},
		wire.Item{Usage: &contracts.AgentUsage{InputTokens: 940, OutputTokens: 3105, CacheReadTokens: 2_150_000, CacheWriteTokens: 48210, Cost: 1.42, Currency: "USD", Partial: true}},
		wire.Item{Finished: &wire.Finished{Cause: contracts.CauseUsageLimit, Error: "The weekly allowance is used up.", ResetAt: time.Now().Add(3 * time.Hour)}})
	stalled := s.stage("stalled", "Document the retry settings")
	stalled.report(wire.Item{Waiting: &contracts.ModelWaiting{Cause: contracts.CauseModelUnreachable, Detail: "the provider answers 529, attempt 3 of 10"}})
	stalled.Await("model.waiting")

	admin := s.visit("admin", "/p/default")
	shoot(t, admin, "threads-waiting")
	for _, name := range []string{"planning", "limited", "stalled"} {
		admin.Open(s.Projection.URL() + "/p/default/t/" + name)
		if name == "stalled" {
			admin.Press(openChoices)
		}
		shoot(t, admin, name)
	}
}

func TestScreenshotsOfWorkspaces(t *testing.T) {
	repo, config := repository(t, "echo go: downloading example.com/mail v1.4.0")
	s := deploy(t, harness.Options{Config: config})
	require.NoError(t, os.MkdirAll(*folder, 0o750))
	thread := s.Thread("fix-retries", "puppet")
	thread.Setup.Workspace = contracts.Workspace{Repo: repo, Ref: "release"}
	thread.Send("Make the webhook client wait between attempts")
	turn := s.Puppet.Turn()
	write(t, turn, "fruit.txt", "pears\n")
	write(t, turn, "logo.png", "\x89PNG\x00")
	write(t, turn, "package-lock.json", strings.Repeat("{}\n", 1500))
	write(t, turn, "retry.go", "func backoff(attempt int) time.Duration {\n\treturn min(base<<attempt, 30*time.Second) // A longer wait would outlast the caller's deadline.\n}\n")
	turn.Say("It now waits, up to 30 seconds.")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)

	thread.Send("Have someone try it with jitter")
	turn = s.Puppet.Turn()
	turn.Tools().Tasks("start_task", puppet.Object{"agent": "puppet", "prompt": "Add jitter", "checkout": true})()
	task := s.Puppet.Turn()
	write(t, task, "jitter.go", "func jitter(d time.Duration) time.Duration { return rand.N(d) }\n")
	task.Say("Added.")
	task.End()
	thread.Await("child.ended")
	thread.AwaitStop(thread.Stop())
	s.Thread("old", "puppet").Do(&contracts.Fork{From: "fix-retries", Run: "r1"})
	s.Thread("old", "puppet").Do(new(contracts.Archive))
	require.NoError(t, s.Client.Drain(t.Context(), thread.Get().Node))

	const page = "/p/default/t/fix-retries"
	admin := s.visit("admin", page)
	shoot(t, admin, "runs")
	admin.Press("Fork from here")
	admin.Press("Delete…")
	shoot(t, admin, "fork")
	for name, path := range map[string]string{"changes": page + "/changes", "task": page + "?child=c1", "archived": "/p/default/t/old", "draining": "/nodes"} {
		admin.Open(s.Projection.URL() + path)
		shoot(t, admin, name)
	}
}

func TestScreenshotsOfRewindsAndUnsavedWork(t *testing.T) {
	s := deploy(t, harness.Options{Config: "execution: {max_checkpoint: 64KiB}"})
	require.NoError(t, os.MkdirAll(*folder, 0o750))
	thread, turn := s.begin("main", "List the fruit")
	write(t, turn, "fruit.txt", "apples\n")
	turn.Say("The list has apples.")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	thread.Send("Add the vegetables")
	turn = s.Puppet.Turn()
	turn.Say("They are in the same list now.")
	turn.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
	thread.Do(&contracts.Rewind{Run: "r1"})
	thread.Await("thread.rewound")
	thread.Send("Dump the database")
	turn = s.Puppet.Turn()
	write(t, turn, "dump.sql", strings.Repeat("x", 100<<10))
	turn.End()
	thread.RequireEnd("r3", contracts.RunCompleted)

	admin := s.visit("admin", mainPage)
	admin.Beside("Run r1").Press("Rewind to here")
	admin.Press("Discard and archive…")
	shoot(t, admin, "rewound")
}

func TestScreenshotsOfSandboxes(t *testing.T) {
	s := deploy(t, harness.Options{})
	require.NoError(t, os.MkdirAll(*folder, 0o750))
	whole := s.stageIn(wholeWalls, "whole", "Add retries to the webhook client")
	whole.ask("test", contracts.Action{Title: "go test ./webhook -run Retry", Command: "go test ./webhook -run Retry"})
	whole.connect("registry.example.com")
	whole.AwaitPending("q2")
	weak := s.stageIn(weakWalls, "weak", "Start the dev server")
	weak.finish()
	weak.Do(&contracts.Send{Text: "Leave it running", Approvals: contracts.ApprovalsAuto})
	weak.claim("r2", 1)
	weak.finish()
	weak.leave("npm run dev", "node node_modules/.bin/vite --port 5173")

	admin := s.visit("admin", "/p/default/t/whole")
	shoot(t, admin, "whole")
	admin.Open(s.Projection.URL() + "/p/default/t/weak")
	admin.Press("The sandbox lacks its network wall, so approvals auto does not count")
	admin.Press(openChoices)
	shoot(t, admin, "weak")
	admin.Open(s.Projection.URL() + "/p/default/new")
	shoot(t, admin, "new")
}
