// Package draft turns a command line into a message that is ready to send: its text, its
// files, and the setup of the thread that it may create.
package draft

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Draft is a message as a command line gives it. Read and Check need no Belay, and Prepare or Pack follows them.
type Draft struct {
	contracts.Send
	// Files and ToolsFile are --attach and --tools.
	Files     []string
	ToolsFile string
	// Piped is what stdin has brought.
	Piped []byte
	// DefaultDir is the workspace of a new thread that is given none.
	DefaultDir string
}

// AddFlags adds all the flags of a message. The help of --dir calls its default defaultDir.
func (d *Draft) AddFlags(cmd *cobra.Command, t *session.Thread, defaultDir string) {
	flags := command.Sending(t, cmd).Flags()
	SetupFlags(cmd, &d.Setup, defaultDir)
	AgentFlags(cmd, t, &d.Agent, &d.Model, &d.Effort, "from this message on")
	command.PlanFlag(cmd, &d.Plan)
	flags.StringVar((*string)(&d.Mode), "mode", "auto", "`how` to meet a run in progress: auto, queue, steer or restart")
	flags.StringArrayVar(&d.Files, "attach", nil, "a `file` or image to attach; may be repeated")
	flags.StringVar(&d.ToolsFile, "tools", "", "a JSON `file` that lists a new thread's tools, whose calls you answer")
	complete.Words(cmd, "mode", contracts.ModeAuto, contracts.ModeQueue, contracts.ModeSteer, contracts.ModeRestart)
}

// Read takes the text from words, or from stdin if they are a dash.
func (d *Draft) Read(ctx context.Context, user input.Noter, words []string) (err error) {
	if input.IsDash(words) {
		d.Piped, err = input.ReadStdin(user, contracts.MaxAttachment).All(ctx)
	} else {
		d.Text = strings.Join(words, " ")
	}
	return err
}

// Empty reports whether there is nothing to send.
func (d *Draft) Empty() bool {
	return strings.TrimSpace(d.Text) == "" && strings.TrimSpace(input.Decode(d.Piped)) == "" && len(d.Files) == 0
}

// Check does all that needs no Belay: it reads the tools, and makes local paths absolute.
func (d *Draft) Check() (err error) {
	if d.Empty() {
		return exit.Usagef("the message is empty").Try("Give its text, or - to read it from stdin.")
	}
	if d.ToolsFile != "" {
		d.Tools, err = readTools(d.ToolsFile)
	}
	if err != nil {
		const example = `[{"name": "lookup", "description": "…", "input_schema": {…}, "output_schema": {…}}]`
		return exit.Usagef("cannot use --tools %s: %v", d.ToolsFile, err).Try("It holds a list such as %s.", example)
	}
	return locate(&d.Workspace)
}

func readTools(path string) ([]contracts.Tool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	list, err := input.ParseJSON(strings.TrimPrefix(string(text), "\ufeff"))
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

// Prepare checks the draft against the thread and the nodes. It returns the thread, or the
// zero value if that is new, and what is known of the agent that the message is for.
func (d *Draft) Prepare(ctx context.Context, t *session.Thread) (contracts.Thread, contracts.AgentInfo, error) {
	before, err := t.Get(ctx)
	isNew := exit.RefusedAs(err, contracts.CodeNotFound)
	if isNew && t.Child != "" { // Only an agent makes a child.
		return before, contracts.AgentInfo{}, err
	}
	// Without dispatch nothing is known of the thread, but the message can be stored.
	if isNew || errors.Is(err, client.ErrUnavailable) && d.Agent != "" {
		d.Workspace = cmp.Or(d.Workspace, contracts.Workspace{Dir: d.DefaultDir})
	}
	agent, err := d.CheckSetup(ctx, t.Session, before.Summary, isNew)
	return before, agent, err
}

// Pack is Prepare, and then stores the files and adds the piped text. It starts nothing.
func (d *Draft) Pack(ctx context.Context, t *session.Thread) (contracts.Thread, error) {
	before, agent, err := d.Prepare(ctx, t)
	if err != nil {
		return before, err
	}
	for _, path := range d.Files {
		if err := d.attachFile(ctx, t, path); err != nil {
			return before, err
		}
	}
	name, err := joinPiped(&d.Send, d.Piped, cmp.Or(agent.Preset, agent.Name) == "shell")
	if name == "" {
		return before, err
	}
	if err := d.attach(ctx, t, name, bytes.NewReader(d.Piped)); err != nil {
		return before, err
	}
	t.Note("What was piped is attached as %s.", name)
	return before, nil
}

func (d *Draft) attachFile(ctx context.Context, t *session.Thread, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return exit.Usagef("cannot attach: %v", err)
	}
	defer file.Close()
	return d.attach(ctx, t, filepath.Base(path), file)
}

func (d *Draft) attach(ctx context.Context, t *session.Thread, name string, content io.Reader) error {
	attachment, err := t.Client.Attach(ctx, t.Name, name, content)
	d.Attachments = append(d.Attachments, attachment)
	return err
}

// joinPiped adds what was piped to a message's text, or else returns the name of the file to attach it as.
// The shell agent would run added text, and so gets it only as the whole message.
func joinPiped(m *contracts.Send, piped []byte, forShell bool) (attachAs string, err error) {
	if len(piped) > contracts.MaxAttachment {
		return "", contracts.Refuse(contracts.CodeTooLarge,
			"stdin has more than %d MiB: pipe its end through `tail`, or put it in the workspace", contracts.MaxAttachment>>20)
	}
	text, alone := input.Decode(piped), strings.TrimSpace(m.Text) == ""
	if strings.TrimSpace(text) == "" {
		return "", nil
	}
	joined := *m
	joined.Text = text
	if !alone {
		joined.Text = m.Text + "\n\n<stdin>\n" + strings.TrimRight(text, "\r\n") + "\n</stdin>"
	}
	name := "stdin.txt"
	if !strings.HasPrefix(http.DetectContentType(piped), "text/") {
		name = "stdin" // The node tells an image by its content.
	}
	switch isText := utf8.ValidString(text) && !strings.ContainsRune(text, 0); {
	case isText && fits(&joined) && (alone || !forShell):
		m.Text = joined.Text
		return "", nil
	case forShell && alone:
		return "", contracts.Refuse(contracts.CodeInvalid,
			"stdin is too large for a command, or is not UTF-8: put it in a file, and have the shell agent run that")
	case alone:
		m.Text = "The message is in the attached file " + name + "."
	}
	return name, nil
}

// fits leaves room for the header and the attachments, which a message gets later.
func fits(m *contracts.Send) bool {
	const room = 32 << 10
	body, err := contracts.MessagePack.Marshal(m)
	return err == nil && len(body) <= contracts.MaxBody-room
}
