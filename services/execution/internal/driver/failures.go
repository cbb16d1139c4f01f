package driver

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
)

// Failure is an error of a known kind.
type Failure struct {
	Cause contracts.Cause
	Text  string
	// ResetAt is when a usage limit ends, if the agent has said.
	ResetAt time.Time
}

func (f *Failure) Error() string { return f.Text }

// FailureOf returns the Failure in err, or one without a cause.
func FailureOf(err error) Failure {
	if f, ok := errors.AsType[*Failure](err); ok {
		return *f
	}
	return Failure{}
}

// explain puts an agent's error into words.
func (a *Agent) explain(err error) error {
	const authRequired = -32000
	refused, ok := errors.AsType[*acp.RequestError](err)
	if !ok {
		return err
	}
	text := refused.Message
	var data struct{ Message, Details string }
	if json.Unmarshal(refused.Data, &data) == nil && data.Message+data.Details != "" {
		text += ": " + data.Message + data.Details
	} else if len(refused.Data) > 0 && string(refused.Data) != "null" {
		text += ": " + strings.ToValidUTF8(string(refused.Data), "\uFFFD")
	}
	text = contracts.Abridge(text, contracts.MaxReason)
	if refused.Code != authRequired {
		return errors.New(text)
	}
	login := a.launch.Login
	if login == "" {
		login = "Log in as the node's user, or name the variable with its key under the agent's pass_env."
	}
	return &Failure{Cause: contracts.CauseLogin, Text: fmt.Sprintf("the agent is not logged in (%s). %s", text, login)}
}
