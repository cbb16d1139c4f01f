package workspace

import (
	"testing"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

func TestAPeekHasTheRightsOfTheAgentsUser(t *testing.T) {
	f := nodeWithUser(t).open(t, contracts.Workspace{Repo: newRepo(t, files{"its": "its own"})}, wire.Place{})
	write(t, f.path, files{"roots": "SECRET"})
	requirePeek(t, f, "", files{"its": "its own", "roots": "it cannot be read"})
}
