// Command floor makes the hops of a warm turn, on Belay's own journal, and decides
// nothing. No design with those hops can be faster.
//
//	floor dispatch URL REPLICAS
//	floor node URL AGENT
//
// A turn is three plain requests: the send, the node's claim, and one report with the
// reply. Each is answered once its commit is stored, with the sequence that it expects.
// The program ends when stdin does.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
)

const orders = "belay.orders.floor"

var ctx = context.Background()

func main() {
	conn := must(nats.Connect(os.Args[2]))
	if os.Args[1] == "dispatch" {
		dispatch(must(bus.Open(ctx, conn, must(strconv.Atoi(os.Args[3])), slog.Default())))
	} else {
		agents := &trivial.Pool{Program: os.Args[3]}
		defer agents.Close()
		node(conn, agents)
	}
	check(conn.Flush())
	fmt.Println("ready")
	must(io.Copy(io.Discard, os.Stdin))
}

func dispatch(b *bus.Bus) {
	queues := map[string]chan *nats.Msg{}
	// Both belay.api.<project>.<thread>.send and belay.direct.<project>.<thread>.report.
	must(b.Conn.Subscribe("belay.*.*.*.*", func(input *nats.Msg) {
		tokens := strings.Split(input.Subject, ".")
		ref := contracts.Ref{Project: tokens[2], Thread: tokens[3]}
		if queues[ref.Thread] == nil {
			queues[ref.Thread] = make(chan *nats.Msg, 2)
			go commitEach(b, ref, queues[ref.Thread])
		}
		queues[ref.Thread] <- input
	}))
}

func commitEach(b *bus.Bus, ref contracts.Ref, inputs <-chan *nats.Msg) {
	var last uint64
	for input := range inputs {
		last = must(b.JS.Publish(ctx, contracts.EventsSubject(ref), input.Data, jetstream.WithExpectLastSequencePerSubject(last))).Sequence
		if strings.HasSuffix(input.Subject, ".send") {
			check(b.Conn.Publish(orders, []byte(ref.Project+"."+ref.Thread)))
		}
		check(input.Respond(nil))
	}
}

func node(conn *nats.Conn, agents *trivial.Pool) {
	var seats sync.Map
	must(conn.Subscribe(orders, func(order *nats.Msg) {
		thread := string(order.Data)
		report := func(body string) {
			must(conn.Request("belay.direct."+thread+".report", []byte(body), times.Exchange))
		}
		seat, _ := seats.LoadOrStore(thread, new(sync.Mutex))
		go func() {
			seat.(*sync.Mutex).Lock()
			defer seat.(*sync.Mutex).Unlock()
			report("claim")
			report(must(agents.Prompt(thread, trivial.Answer)))
		}()
	}))
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
