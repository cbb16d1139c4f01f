package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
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
	flags.StringVar((*string)(&d.Mode), "mode", "auto", "`how` to meet a run in progress: auto, queue, steer or restart")
	flags.StringArrayVar(&d.files, "attach", nil, "a `file` or image to attach; may be repeated")
	flags.StringVar(&d.toolsFile, "tools", "", "a JSON `file` that lists a new thread's tools, whose calls you answer")
	completeFlag(cmd, "mode", oneOf(contracts.ModeAuto, contracts.ModeQueue, contracts.ModeSteer, contracts.ModeRestart))
}

func (d *draft) compose(words []string) (err error) {
	if d.Text, err = textOf(words); err != nil {
		return err
	}
	if strings.TrimSpace(d.Text) == "" && len(d.files) == 0 {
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

// textOf joins words, or reads stdin if they are a dash.
func textOf(words []string) (string, error) {
	if !slices.Equal(words, []string{"-"}) {
		return strings.Join(words, " "), nil
	}
	text, err := io.ReadAll(io.LimitReader(os.Stdin, contracts.MaxBody+1))
	if len(text) > contracts.MaxBody {
		return "", contracts.Refuse(contracts.CodeTooLarge, "the text is larger than %d KiB: send it with --attach", contracts.MaxBody>>10)
	}
	return strings.TrimPrefix(string(text), "\ufeff"), err
}

// prepare checks a draft against the thread and the nodes. It returns the thread,
// or the zero value if that is new.
func (a *app) prepare(ctx context.Context, thread string, d *draft) (contracts.Thread, error) {
	before, err := a.get(ctx, thread)
	isNew := refusedAs(err, contracts.CodeNotFound)
	if isNew && a.header.Child != "" { // Only an agent makes a child.
		return before, err
	}
	// Without dispatch nothing is known of the thread, but the message can be stored.
	if isNew || errors.Is(err, client.ErrUnavailable) && d.Agent != "" {
		d.Workspace = cmp.Or(d.Workspace, contracts.Workspace{Dir: d.defaultDir})
	}
	return before, a.vet(ctx, d, cmp.Or(before.Pool, d.Pool, contracts.DefaultPool), isNew)
}

// post prepares a draft, and sends it.
func (a *app) post(ctx context.Context, thread string, d *draft) (sent posted, err error) {
	sent.thread = thread
	if sent.before, err = a.prepare(ctx, thread, d); err != nil {
		return sent, err
	}
	for _, file := range d.files {
		attachment, err := a.attach(ctx, thread, file)
		if err != nil {
			return sent, err
		}
		d.Attachments = append(d.Attachments, attachment)
	}
	sent.receipt, err = a.do(ctx, thread, &d.Send)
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
