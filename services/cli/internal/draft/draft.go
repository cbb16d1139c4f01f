// Package draft turns a command line into a message that is ready to send: its text, its
// files, and the setup of the thread that it may create.
package draft

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/fleet"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/localrepo"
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
	command.ApprovalsFlag(cmd, &d.Approvals, "from this message on")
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

const (
	// repoPatience is the longest that a command waits to look at a local repository.
	repoPatience = 5 * time.Second
	// namesShown is how many names a note gives of each kind of work that is left behind.
	namesShown = 3
)

// SetupFlags adds the flags of a subcommand that can create a thread.
func SetupFlags(cmd *cobra.Command, s *contracts.Setup, defaultDir string) {
	flags := cmd.Flags()
	flags.StringVar(&s.Workspace.Dir, "dir", "", "the `folder` that a new thread works in (default: "+defaultDir+")")
	setRepo := func(repo string) error {
		s.Workspace.Repo = strings.TrimSpace(repo)
		if s.Workspace.Repo == "" { // A script's unset variable must not let the agent loose in the current folder.
			return exit.Usagef("give a repository's URL or path, or leave the flag out")
		}
		return nil
	}
	flags.Func("repo", "the `URL` or path of a repository that a new thread gets its own checkout of", setRepo)
	flags.StringVar(&s.Workspace.Ref, "ref", "",
		"the `branch`, tag or commit of --repo (default: the one that git clone gives)")
	flags.StringVar(&s.Pool, "pool", "", "the `name` of the pool of nodes for a new thread")
	flags.StringVar(&s.Title, "title", "", "a new thread's `title`")
	complete.Words[string](cmd, "ref")
	_ = cmd.MarkFlagDirname("dir")
	_ = cmd.MarkFlagDirname("repo")
}

// AgentFlags adds the flags for an agent and its settings. None has a default, so that a
// message changes only what the user has named.
func AgentFlags(cmd *cobra.Command, t *session.Thread, agent, model, effort *string, whose string) {
	flags := cmd.Flags()
	flags.StringVar(agent, "agent", "", "the `name` of the agent "+whose)
	flags.StringVar(model, "model", "", "the `name` of the model "+whose+", or default")
	flags.StringVar(effort, "effort", "", "the `level` of reasoning "+whose+", in the agent's own words, or default")
	complete.AgentFlags(cmd, t)
}

// locate makes a workspace's local path absolute.
func locate(w *contracts.Workspace) (err error) {
	switch {
	case w.Dir != "" && w.Repo+w.Ref != "":
		return exit.Usagef("--dir goes with neither --repo nor --ref").
			Try("Give --dir to work in a folder as it is, or --repo for a checkout of the thread's own.")
	case w.Ref != "" && w.Repo == "":
		return exit.Usagef("--ref needs --repo").Try("`--repo .` is the repository in this folder.")
	case w.Dir != "":
		w.Dir, err = localrepo.Abs(w.Dir)
	case w.Repo != "":
		w.Repo, err = localrepo.Address(w.Repo)
	}
	if err != nil {
		return exit.Usagef("%v", err).Try("Give the whole path.")
	}
	return nil
}

// CheckSetup catches a setup that cannot work, before a thread is bound to it or gives up its
// agent's session for it. It returns what is known of the agent that the message is for.
func (d *Draft) CheckSetup(
	ctx context.Context, s *session.Session, thread contracts.Summary, isNew bool,
) (contracts.AgentInfo, error) {
	pool := cmp.Or(thread.Pool, d.Pool, contracts.DefaultPool)
	nodes, err := s.Client.Nodes(ctx) // These checks are a courtesy: they block no one who may not read the nodes.
	nodes = slices.DeleteFunc(nodes, func(n client.Node) bool { return !n.Alive || n.Pool != pool })
	lacking := "no node of pool " + pool + " has an"
	home := slices.IndexFunc(nodes, func(n client.Node) bool { return n.Name == thread.Node && !n.Draining })
	if home >= 0 {
		nodes, lacking = nodes[home:home+1], "the thread's node "+thread.Node+" has no"
	}
	agent, known := fleet.Find(nodes, cmp.Or(strings.TrimSpace(d.Agent), thread.Agent))
	changes := thread.Agent != "" && agent.Name != thread.Agent
	choose := "No node offers an agent: see `belay nodes`."
	if names := fleet.Installed(nodes...); len(names) > 0 {
		choose = "Installed: " + strings.Join(names, ", ") + ". `belay agents` says how to get the others."
	}
	switch {
	case isNew && d.Agent == "":
		return agent, exit.Usagef("a new thread needs --agent").Try("%s", choose)
	case (isNew || changes) && len(nodes) > 0 && !known:
		return agent, exit.Usagef("%s agent %q", lacking, d.Agent).Try("%s", choose)
	case changes && agent.Problem != "":
		return agent, exit.Usagef("the thread stays with %s, as %s cannot start: %s",
			thread.Agent, agent.Name, agent.Problem).Try("%s", choose)
	case err == nil && len(nodes) == 0 && !s.OnDemand() && !d.Empty():
		s.Note("No live node serves pool %s, so the message waits for one. See `belay nodes`.", pool)
	}
	return agent, checkWorkspace(ctx, s, &d.Workspace, isNew)
}

// checkWorkspace refuses a path that leads nowhere, replaces a subfolder with its repository,
// and tells what a new thread gets of a repository on this machine.
func checkWorkspace(ctx context.Context, s *session.Session, w *contracts.Workspace, isNew bool) error {
	mustExist := isNew && s.Local != nil // Only a local deployment is known to see the same folders.
	if info, err := os.Stat(w.Dir); mustExist && w.Dir != "" && (err != nil || !info.IsDir()) {
		return exit.Usagef("%s is not a folder", w.Dir).Try("Create it, or give --dir another.")
	}
	if mustExist && filepath.IsAbs(w.Repo) && !localrepo.Exists(w.Repo) {
		return exit.Usagef("there is no repository at %s", w.Repo).Try("Give --repo the path of one, or a URL.")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, repoPatience, fmt.Errorf("it takes over %s", repoPatience))
	defer cancel()
	repo, err := localrepo.Find(ctx, w.Repo)
	if mustExist && errors.Is(err, localrepo.ErrNoRepository) {
		return exit.Usagef("%s is not in a git repository", w.Repo).
			Try("Give --dir to work in that folder as it is, or run `git init` there and commit.")
	}
	if err == nil { // Otherwise the node says what is wrong, if anything is.
		if isNew {
			noteCheckout(ctx, s, repo, *w)
		}
		w.Repo = cmp.Or(repo.Top, w.Repo)
	}
	return nil
}

// noteCheckout says where a new thread's checkout starts, and what it will lack.
func noteCheckout(ctx context.Context, s *session.Session, repo localrepo.Repo, typed contracts.Workspace) {
	if repo.Top != "" {
		s.Note("%s is part of the repository %s. The thread gets all of that, and starts at its top.", typed.Repo, repo.Top)
	}
	ref := strings.TrimSpace(typed.Ref)
	start := repo.Start(ctx, ref)
	switch {
	case start == localrepo.Start{}:
		// The node says that there is no such ref, unless it is there by then.
	case start.Commit == "":
		s.Note("Branch %s has no commit yet.", start.Branch)
	case start.Branch != "":
		s.Note("The checkout starts from branch %s, now at %.12s.", start.Branch, start.Commit)
	default:
		s.Note("The checkout starts from %s, now at %.12s, on no branch.", cmp.Or(ref, "HEAD"), start.Commit)
	}
	if ref != "" && start.Commit != repo.Start(ctx, "HEAD").Commit {
		return // Uncommitted work is no part of another commit that was asked for.
	}
	left, err := repo.Uncommitted(ctx)
	if err != nil {
		s.Note("Only what is committed is checked out. Could not tell whether that leaves anything behind (%v).", err)
		return
	}
	s.Remark(leftBehind(left.Changed, "file with uncommitted changes", "files with uncommitted changes"))
	s.Remark(leftBehind(left.Untracked, "untracked file", "untracked files"))
	s.Remark(leftBehind(left.Stashes, "stash", "stashes"))
	if len(left.Changed)+len(left.Untracked)+len(left.Stashes) > 0 {
		s.Note("A checkout has only what is committed. " +
			"For the agent to have the rest, commit it and start a new thread, or use --dir.")
	}
}

func leftBehind(names []string, one, many string) string {
	kind := many
	switch len(names) {
	case 0:
		return ""
	case 1:
		kind = one
	}
	var shown []string
	for _, name := range names[:min(len(names), namesShown)] {
		shown = append(shown, strconv.Quote(contracts.Abridge(name, contracts.MaxLabel)))
	}
	list := strings.Join(shown, ", ")
	if more := len(names) - len(shown); more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	return fmt.Sprintf("Left behind: %d %s (%s).", len(names), kind, list)
}
