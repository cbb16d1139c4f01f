// Command go has Belay's shell agent run a command, allows it, and prints the reply.
//
//	NATS_URL=… NATS_CREDS=project.default.approver.creds go run ./examples/go PROJECT THREAD TEXT
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("give PROJECT THREAD TEXT")
	}
	if err := converse(context.Background(), os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func converse(ctx context.Context, project, thread, text string) error {
	var options []nats.Option
	if creds := os.Getenv("NATS_CREDS"); creds != "" {
		options = append(options, nats.UserCredentials(creds))
	}
	belay, err := client.Connect(os.Getenv("NATS_URL"), project, options...)
	if err != nil {
		return err
	}
	defer belay.Close()

	send := &contracts.Send{Text: text, Mode: contracts.ModeQueue, Setup: contracts.Setup{Agent: "shell"}}
	sent, err := belay.Do(ctx, thread, send)
	if err != nil {
		return err
	}
	// A program that neither shows nor answers anything would call belay.Await instead.
	for step, err := range belay.Follow(ctx, thread, contracts.OutcomeQuery{Message: sent.Message}, sent.Seq) {
		if err == nil && step.Outcome.Owns(step.Event) {
			err = attend(ctx, belay, thread, step.Event)
		}
		if err != nil {
			return err
		}
		switch outcome := step.Outcome; {
		case outcome.UntilFinished() == 0 || step.Seq < outcome.UntilFinished():
		case outcome.Result == contracts.RunCompleted:
			return nil
		default:
			return fmt.Errorf("the message is %s: %s%s %s", outcome.Stage, outcome.Result, outcome.Blocked, outcome.Error)
		}
	}
	return ctx.Err()
}

// attend prints the reply, and allows whatever the agent asks.
func attend(ctx context.Context, belay *client.Client, thread string, event contracts.Event) (err error) {
	switch data := event.Data.(type) {
	case *contracts.RequestPending:
		fmt.Fprintln(os.Stderr, "allowing", data.Command)
		_, err = belay.Do(ctx, thread, &contracts.Answer{Request: data.ID, Decision: contracts.Allow})
	case *contracts.AgentText:
		fmt.Print(data.Text)
	default:
	}
	return err
}
