package agents

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

func TestALaunchNamesTheSecretsThatItPassesAndNoOthers(t *testing.T) {
	node := []string{"PATH=/usr/bin:/bin", "ACME=Zq8vLw2Xn5Rt7Yb1", "REGION=us-east-1", "OTHER_KEY=Kc4Md9Pf3Hg6Js0A"}
	entry := config.Agent{
		Command: []string{"sh", "--api-key", "s3cret-1"}, PassEnv: []string{"ACME", "REGION"}, Env: map[string]string{"OWN": "Pf3Hg6Js0AKc4Md9", "LOG": "info"},
	}
	tools := &ToolServer{Name: "belay", SecretName: "MCP", Secret: "of the server"}
	launch, err := NewCatalog(map[string]config.Agent{"a": entry}, node, t.TempDir()).Launch("a", Options{ToolServer: tools})
	require.NoError(t, err)
	require.Equal(t, []string{"ACME=Zq8vLw2Xn5Rt7Yb1", "OWN=Pf3Hg6Js0AKc4Md9", "command=s3cret-1", "MCP=of the server"}, launch.Secrets)
	require.Equal(t, []string{"OTHER_KEY=Kc4Md9Pf3Hg6Js0A"}, SetupSecrets(node, config.Repository{PassEnv: []string{"OTHER_KEY", "REGION"}}))
}
