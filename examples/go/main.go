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

	sent, err := belay.Do(ctx, thread, &contracts.Send{Text: text, Mode: contracts.ModeQueue, Setup: contracts.Setup{Agent: "shell"}})
	if err != nil {
		return err
	}
	run := sent.Run // It is empty while the message waits in the queue.
	for event, err := range belay.Watch(ctx, thread, sent.Seq) {
		if err != nil {
			return err
		}
		if next, ok := event.Data.(*contracts.RunDispatched); ok && next.Message == sent.Message {
			run = event.Run
		}
		if run == "" || event.Run != run {
			continue
		}
		switch data := event.Data.(type) {
		case *contracts.RequestPending:
			fmt.Fprintln(os.Stderr, "allowing", data.Command)
			if _, err := belay.Do(ctx, thread, &contracts.Answer{Request: data.ID, Decision: contracts.Allow}); err != nil {
				return err
			}
		case *contracts.AgentText:
			fmt.Print(data.Text)
		case *contracts.RunEnded:
			if data.Outcome != contracts.RunCompleted {
				return fmt.Errorf("the run ended as %s %s", data.Outcome, data.Error)
			}
			return nil
		default:
		}
	}
	return ctx.Err()
}
