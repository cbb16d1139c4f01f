package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
)

// draft is a message as the command line of send or run gives it.
type draft struct {
	contracts.Send
	files     []string
	toolsFile string
	piped     piped
	// defaultDir is the workspace of a new thread that is given none.
	defaultDir string
}

// posted is a message that was accepted.
type posted struct {
	thread  string
	receipt contracts.Receipt
	// before is the thread just before, or the zero value if it is new.
	before contracts.Thread
}

// isMessage is false if nothing was sent, and the thread was only picked up.
func (p posted) isMessage() bool { return p.receipt.Message != "" }

// start is the state from which the message's story is told.
func (p posted) start() contracts.Thread {
	if p.isMessage() && p.receipt.Seq <= p.before.Seq { // It was a retry, so its story lies in the past.
		return contracts.Thread{}
	}
	return p.before
}

func (a *app) drafting(cmd *cobra.Command, d *draft, defaultDir string) {
	flags := a.commanding(cmd).Flags()
	a.settingUp(cmd, &d.Setup, defaultDir)
	a.choosing(cmd, &d.Agent, &d.Model, &d.Effort, "from this message on")
	planFlag(cmd, &d.Plan)
	flags.StringVar((*string)(&d.Mode), "mode", "auto", "`how` to meet a run in progress: auto, queue, steer or restart")
	flags.StringArrayVar(&d.files, "attach", nil, "a `file` or image to attach; may be repeated")
	flags.StringVar(&d.toolsFile, "tools", "", "a JSON `file` that lists a new thread's tools, whose calls you answer")
	completeFlag(cmd, "mode", oneOf(contracts.ModeAuto, contracts.ModeQueue, contracts.ModeSteer, contracts.ModeRestart))
}

// read takes the text from words, or from stdin if they are a dash.
func (d *draft) read(ctx context.Context, a *app, words []string) (err error) {
	if isDash(words) {
		d.piped, err = a.readStdin(contracts.MaxAttachment).all(ctx)
	} else {
		d.Text = strings.Join(words, " ")
	}
	return err
}

func (d *draft) empty() bool {
	return strings.TrimSpace(d.Text) == "" && strings.TrimSpace(decodeText(d.piped)) == "" && len(d.files) == 0
}

// complete checks and adds all that needs no Belay.
func (d *draft) complete() (err error) {
	if d.empty() {
		return usage("the message is empty").try("Give its text, or - to read it from stdin.")
	}
	if d.toolsFile != "" {
		if d.Tools, err = readTools(d.toolsFile); err != nil {
			return usage("cannot use --tools %s: %v", d.toolsFile, err).
				try(`It holds a list such as [{"name": "lookup", "description": "…", "input_schema": {…}, "output_schema": {…}}].`)
		}
	}
	return locate(&d.Workspace)
}

func readTools(path string) (tools []contracts.Tool, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	list, err := parseValue(strings.TrimPrefix(string(text), "\ufeff"))
	if err != nil {
		return nil, err
	}
	// This way, a misspelt field gets the same words as it would from dispatch.
	var send contracts.Send
	if no := contracts.Parse([]byte(`{"tools":`+list+`}`), &send); no != nil {
		return nil, errors.New(no.Detail)
	}
	return send.Tools, nil
}

// prepare checks a draft against the thread and the nodes. It returns the thread, or the
// zero value if that is new, and what is known of the agent that the message is for.
func (a *app) prepare(ctx context.Context, thread string, d *draft) (before contracts.Thread, agent contracts.AgentInfo, err error) {
	before, err = a.get(ctx, thread)
	isNew := refusedAs(err, contracts.CodeNotFound)
	if isNew && a.header.Child != "" { // Only an agent makes a child.
		return before, agent, err
	}
	// Without dispatch nothing is known of the thread, but the message can be stored.
	if isNew || errors.Is(err, client.ErrUnavailable) && d.Agent != "" {
		d.Workspace = cmp.Or(d.Workspace, contracts.Workspace{Dir: d.defaultDir})
	}
	agent, err = a.vet(ctx, d, before.Summary, isNew)
	return before, agent, err
}

// pack prepares a draft, and adds its files and its piped text. It starts nothing.
func (a *app) pack(ctx context.Context, thread string, d *draft) (contracts.Thread, error) {
	before, agent, err := a.prepare(ctx, thread, d)
	if err != nil {
		return before, err
	}
	for _, file := range d.files {
		attachment, err := a.attach(ctx, thread, file)
		if err != nil {
			return before, err
		}
		d.Attachments = append(d.Attachments, attachment)
	}
	name, err := d.piped.join(&d.Send, cmp.Or(agent.Preset, agent.Name) == "shell")
	if name == "" {
		return before, err
	}
	attachment, err := a.client.Attach(ctx, thread, name, bytes.NewReader(d.piped))
	if d.Attachments = append(d.Attachments, attachment); err == nil {
		a.note("What was piped is attached as %s.", name)
	}
	return before, err
}

// post packs a draft, and sends it.
func (a *app) post(ctx context.Context, thread string, d *draft) (sent posted, err error) {
	sent.thread = thread
	if sent.before, err = a.pack(ctx, thread, d); err == nil {
		sent.receipt, err = a.do(ctx, thread, &d.Send)
	}
	return sent, err
}

func (a *app) attach(ctx context.Context, thread, path string) (contracts.Attachment, error) {
	file, err := os.Open(path)
	if err != nil {
		return contracts.Attachment{}, usage("cannot attach: %v", err)
	}
	defer file.Close()
	return a.client.Attach(ctx, thread, filepath.Base(path), file)
}
