package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/localrepo"
)

// settingUp adds the flags of a subcommand that can create a thread.
func (a *app) settingUp(cmd *cobra.Command, s *contracts.Setup, defaultDir string) {
	flags := cmd.Flags()
	flags.StringVar(&s.Workspace.Dir, "dir", "", "the `folder` that a new thread works in (default: "+defaultDir+")")
	flags.Var((*repoFlag)(&s.Workspace.Repo), "repo", "the `URL` or path of a repository that a new thread gets its own checkout of")
	flags.StringVar(&s.Workspace.Ref, "ref", "", "the `branch`, tag or commit of --repo (default: the one that git clone gives)")
	flags.StringVar(&s.Pool, "pool", "", "the `name` of the pool of nodes for a new thread")
	flags.StringVar(&s.Title, "title", "", "a new thread's `title`")
	completeFlag(cmd, "ref", cobra.NoFileCompletions)
	_ = cmd.MarkFlagDirname("dir")
	_ = cmd.MarkFlagDirname("repo")
}

// choosing adds the flags for an agent and its settings. None has a default, so that a
// message changes only what the user has named.
func (a *app) choosing(cmd *cobra.Command, agent, model, effort *string, whose string) {
	flags := cmd.Flags()
	flags.StringVar(agent, "agent", "", "the `name` of the agent "+whose)
	flags.StringVar(model, "model", "", "the `name` of the model "+whose+", or default")
	flags.StringVar(effort, "effort", "", "the `level` of reasoning "+whose+", in the agent's own words, or default")
	completeFlag(cmd, "agent", a.completeAgent)
	completeFlag(cmd, "model", a.completeOffered(func(o *contracts.Offer) []string { return o.Models }))
	completeFlag(cmd, "effort", a.completeOffered(func(o *contracts.Offer) []string { return o.Efforts }))
}

type repoFlag string

func (r *repoFlag) String() string { return string(*r) }

func (*repoFlag) Type() string { return "URL" }

func (r *repoFlag) Set(repo string) error {
	// A script's unset variable must not let the agent loose in the current folder.
	if *r = repoFlag(strings.TrimSpace(repo)); *r == "" {
		return usage("give a repository's URL or path, or leave the flag out")
	}
	return nil
}

// locate makes a workspace's local path absolute.
func locate(w *contracts.Workspace) (err error) {
	switch {
	case w.Dir != "" && w.Repo+w.Ref != "":
		return usage("--dir goes with neither --repo nor --ref").try("Give --dir to work in a folder as it is, or --repo for a checkout of the thread's own.")
	case w.Ref != "" && w.Repo == "":
		return usage("--ref needs --repo").try("`--repo .` is the repository in this folder.")
	case w.Dir != "":
		w.Dir, err = localrepo.Abs(w.Dir)
	case w.Repo != "":
		w.Repo, err = localrepo.Address(w.Repo)
	}
	if err != nil {
		return usage("%v", err).try("Give the whole path.")
	}
	return nil
}

// vet catches a setup that cannot work, before a thread is bound to it or gives up its
// agent's session for it. It returns what is known of the agent that the message is for.
func (a *app) vet(ctx context.Context, d *draft, thread contracts.Summary, isNew bool) (contracts.AgentInfo, error) {
	pool := cmp.Or(thread.Pool, d.Pool, contracts.DefaultPool)
	nodes, err := a.client.Nodes(ctx) // These checks are a courtesy: they block no one who may not read the nodes.
	nodes = slices.DeleteFunc(nodes, func(n client.Node) bool { return !n.Alive || n.Pool != pool })
	lacking := "no node of pool " + pool + " has an"
	if home := slices.IndexFunc(nodes, func(n client.Node) bool { return n.Name == thread.Node && !n.Draining }); home >= 0 {
		nodes, lacking = nodes[home:home+1], "the thread's node "+thread.Node+" has no"
	}
	agent, known := findAgent(nodes, cmp.Or(strings.TrimSpace(d.Agent), thread.Agent))
	changes := thread.Agent != "" && agent.Name != thread.Agent
	choose := "No node offers an agent: see `belay nodes`."
	if names := installed(nodes); len(names) > 0 {
		choose = "Installed: " + strings.Join(names, ", ") + ". `belay agents` says how to get the others."
	}
	switch {
	case isNew && d.Agent == "":
		return agent, usage("a new thread needs --agent").try("%s", choose)
	case (isNew || changes) && len(nodes) > 0 && !known:
		return agent, usage("%s agent %q", lacking, d.Agent).try("%s", choose)
	case changes && agent.Problem != "":
		return agent, usage("the thread stays with %s, as %s cannot start: %s", thread.Agent, agent.Name, agent.Problem).try("%s", choose)
	case err == nil && len(nodes) == 0 && !a.onDemand() && !d.empty():
		a.note("No live node serves pool %s, so the message waits for one. See `belay nodes`.", pool)
	}
	if isNew && a.visit != nil { // Only a local deployment is known to see the same folders.
		if err := checkPaths(d.Workspace); err != nil {
			return agent, err
		}
	}
	return agent, a.vetRepo(ctx, &d.Workspace, isNew)
}

// findAgent prefers the word of a node that can start the agent.
func findAgent(nodes []client.Node, name string) (agent contracts.AgentInfo, known bool) {
	agent.Name = name
	for _, o := range offers(nodes) {
		if o.Name == name && (!known || o.Problem == "") {
			agent, known = o.AgentInfo, true
		}
	}
	return agent, known
}

func checkPaths(w contracts.Workspace) error {
	if info, err := os.Stat(w.Dir); w.Dir != "" && (err != nil || !info.IsDir()) {
		return usage("%s is not a folder", w.Dir).try("Create it, or give --dir another.")
	}
	if filepath.IsAbs(w.Repo) && !localrepo.Exists(w.Repo) {
		return usage("there is no repository at %s", w.Repo).try("Give --repo the path of one, or a URL.")
	}
	return nil
}
