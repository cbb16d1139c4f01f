package tutorial

import (
	"os"
	"testing"

	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m.Run)) }
