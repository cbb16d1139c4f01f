package shellagent

import (
	"os"
	"testing"
)

// TestMain lets the tests start their own binary as the agent, as a node does.
func TestMain(m *testing.M) {
	if Invoked() {
		os.Exit(Main())
	}
	os.Exit(m.Run())
}
