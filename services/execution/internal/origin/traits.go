package origin

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// traits are what a local repository's own files say of it. A remote one has none.
type traits struct {
	format string
	// partial says that it may lack objects, which its promisors have.
	partial   bool
	promisors []promisor
}

type promisor struct{ url, filter string }

// readTraits has git parse the settings as mere text, so that none takes effect.
func readTraits(ctx context.Context, runner git.Runner, repo gitdir.Repository) (traits, error) {
	if repo.Common == "" {
		return traits{}, nil
	}
	var listing strings.Builder
	text := gitdir.ReadSmall(filepath.Join(repo.Common, "config"))
	if err := runner.Pipe(ctx, &listing, text, "config", "--file=-", "--no-includes", "--list", "-z"); err != nil {
		return traits{}, err
	}
	settings := map[string]string{}
	var remotes []string
	for key, value := range eachSetting(listing.String()) {
		if strings.HasSuffix(key, ".url") && settings[key] != "" {
			continue // Git fetches from the first of a remote's URLs.
		}
		settings[key] = value
		if found := promisorKey.FindStringSubmatch(key); found != nil && !isFalse.MatchString(value) {
			remotes = append(remotes, found[1])
		} else if key == "extensions.partialclone" {
			remotes = append(remotes, value)
		}
	}

	t := traits{format: cmp.Or(settings["extensions.objectformat"], git.SHA1), partial: len(remotes) > 0 || hasPromisorPack(repo.Common)}
	for _, name := range remotes {
		p := promisor{url: shareable(settings["remote."+name+".url"]), filter: settings["remote."+name+".partialclonefilter"]}
		if p.url != "" && !slices.Contains(t.promisors, p) {
			t.promisors = append(t.promisors, p)
		}
	}
	return t, nil
}

var (
	promisorKey = regexp.MustCompile(`^remote\.(.+)\.(promisor|partialclonefilter)$`)
	isFalse     = regexp.MustCompile(`^(?i:false|no|off|0|)$`)
)

// shareable returns a URL as an agent may see it, or nothing if no workspace could have it.
func shareable(address string) string {
	address = git.WithoutSecrets(address)
	if contracts.CheckRepo("", address) != nil {
		return ""
	}
	return address
}

func hasPromisorPack(gitDir string) bool {
	packs, _ := fs.Glob(os.DirFS(gitDir), "objects/pack/*.promisor") // Only a bad pattern fails.
	return len(packs) > 0
}
