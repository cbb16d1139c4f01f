package presence

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/config"
)

func TestANodeGoesByTheNameInItsCredentials(t *testing.T) {
	folder := auth.Folder(t.TempDir())
	_, err := folder.Issue(auth.Order{Users: []auth.User{auth.Node("n1")}, Pool: "gpu"})
	require.NoError(t, err)
	own := folder.Creds(auth.Node("n1"))

	name, err := nameOf(config.Execution{Pool: "gpu"}, own)
	require.NoError(t, err)
	require.Equal(t, "n1", name)
	for _, nameless := range []string{"", folder.Creds(auth.Admin)} {
		name, err := nameOf(config.Execution{Node: "n2", Pool: "gpu"}, nameless)
		require.NoError(t, err)
		require.Equal(t, "n2", name)
	}

	_, err = nameOf(config.Execution{Node: "n2", Pool: "gpu"}, own)
	require.ErrorContains(t, err, "NATS_CREDS is for node n1")
	_, err = nameOf(config.Execution{Pool: "cpu"}, own)
	require.ErrorContains(t, err, "--nodes n1 --pool cpu")
}
