package policy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// maxPrefixes bounds the grants that are looked up for one command.
const maxPrefixes = 16

// Grant is how verdicts name a remembered approval.
type Grant struct{ Rule, Reason string }

// Prefixes returns those of the call's commands, for which there may be grants.
func Prefixes(call Call) (prefixes []string) {
	for _, s := range stepsOf(call) {
		if prefix := s.prefix(); prefix != "" && len(prefixes) < maxPrefixes && !slices.Contains(prefixes, prefix) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// Offer returns the one further prefix whose grant would allow a call that asks, or "".
func (p *Policy) Offer(call Call) string {
	granted := call.Granted
	for _, prefix := range Prefixes(call) {
		call.Granted = map[string]Grant{prefix: {Rule: "grant"}}
		maps.Copy(call.Granted, granted)
		if p.Judge(call).Decision == Allow {
			return prefix
		}
	}
	return ""
}

// prefix is empty for a step that no command rule could allow.
func (s step) prefix() string {
	if s.glimpsed || s.opaque || s.doubt != "" || len(s.env) > 0 {
		return ""
	}
	return strings.Join(prefixOf(s.words), " ")
}

var (
	// boundless programs do whatever their arguments say, or destroy what they name. So do
	// shells and runners.
	boundless = regexp.MustCompile(`^(python|pypy|ipython|node|nodejs|ts-node|tsx|ruby|irb|perl|php|lua|luajit|java|` +
		`r|rscript|julia|tclsh|expect|osascript|powershell|[gmn]?awk|g?sed|ed|ex|n?vim?|emacs|gdb|sqlite|psql|mysql|` +
		`eval|source|\.|alias|bunx|pnpx|pipx|find|fd|rg|sort|tar|rsync|tmux|screen|at|crontab|rm|dd|shred)[\d.]*$`)
	// suites have subcommands, of which a prefix names one.
	suites = strings.Fields(`apt apt-get aws az brew bun bundle cargo composer conda deno docker dotnet gcloud gem gh git
		go gradle gradlew helm kubectl mix mvn mvnw npm pip pip3 pnpm podman poetry rustup swift systemctl terraform
		uv yarn`)
	// groups are the subcommands that have their own, or that run a script by its name.
	groups = regexp.MustCompile(`^((npm|pnpm|yarn|bun) run(-script)?|deno task|go (mod|tool|work)|uv pip|` +
		`git (stash|remote|submodule|worktree|bisect)|(docker|podman) (compose|container|image)|(gh|aws|az|gcloud) .*)$`)
	// launchers are the subcommands that a program follows.
	launchers = regexp.MustCompile(`^((uv|poetry|conda) run|(bundle|pnpm|yarn|composer) exec)$`)
	// boundlessSubcommand finds those that run any command or package, or set one to be run.
	boundlessSubcommand = regexp.MustCompile(`( (exec|x|dlx|eval|foreach|config|node)|` +
		`^(go|deno|docker|podman|kubectl|rustup|git|uv) (\S+ )?run|^uv tool)$`)

	programName    = regexp.MustCompile(`^[\w./+-]{1,100}$`)
	subcommandName = regexp.MustCompile(`^[a-z][\w:-]{0,50}$`)
)

// prefixOf returns the first words of a command, as many as say what it does. It returns none
// if what follows them could make it do anything.
func prefixOf(words []word) []string {
	if len(words) == 0 || !all(words[:1], programName) {
		return nil
	}
	name, prefix := anyName(words[0].text), []string{trustedName(words[0].text)}
	if _, runs := runners[name]; runs || boundless.MatchString(name) ||
		slices.Contains(shells, name) || slices.Contains(foreignShells, name) {
		return nil
	}
	for more := slices.Contains(suites, name); more; more = len(prefix) == 2 && groups.MatchString(name) {
		rest := words[len(prefix):]
		if len(rest) == 0 || !all(rest[:1], subcommandName) {
			return nil
		}
		prefix, name = append(prefix, rest[0].text), name+" "+rest[0].text
	}
	switch {
	case launchers.MatchString(name):
		rest := words[len(prefix):]
		if len(rest) > 0 && !isOption(rest[0].text) && rest[0].text == trustedName(rest[0].text) {
			if inner := prefixOf(rest[:min(len(rest), 3)]); inner != nil {
				return append(prefix, inner...)
			}
		}
		return nil
	case boundlessSubcommand.MatchString(name):
		return nil
	}
	return prefix
}
