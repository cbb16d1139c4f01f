// Command floor makes the JetStream hops of a turn, on Belay's own streams, and decides
// nothing. No design with those hops can be faster.
//
//	floor dispatch URL
//	floor node URL AGENT
//
// A turn stores seven messages: the send, its commit, the work item, the claim, its
// commit, one report with the reply, and its commit. As in Belay, the node claims the run
// while the item is being stored. It ends when stdin does.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/pkg/bus"
)

var ctx = context.Background()

func main() {
	b := must(bus.Open(ctx, must(nats.Connect(os.Args[2])), 1, slog.Default()))
	if os.Args[1] == "dispatch" {
		dispatch(b)
	} else {
		agents := &trivial.Pool{Program: os.Args[3]}
		defer agents.Close()
		node(b, agents)
	}
	fmt.Println("ready")
	must(io.Copy(io.Discard, os.Stdin))
}

func dispatch(b *bus.Bus) {
	for n := range bus.Partitions {
		runs := 0
		consume(b, contracts.StreamInbox, jetstream.ConsumerConfig{Durable: fmt.Sprint(n), FilterSubject: bus.PartitionPrefix(n) + ">", MaxAckPending: 1}, func(msg jetstream.Msg) {
			tokens := strings.Split(msg.Subject(), ".")
			source, thread := tokens[3], tokens[5]
			must(b.JS.Publish(ctx, "belay.events.p."+thread, msg.Data()))
			if source == "cmd" {
				runs++
				check(b.Conn.Publish("belay.orders.n.run", []byte(thread)))
				must(b.JS.Publish(ctx, fmt.Sprintf("belay.work.node.n.p.%s.r%d", thread, runs), []byte(thread)))
			} else {
				check(b.Conn.Publish("belay.orders.n.answer", []byte(thread)))
			}
			check(msg.Ack())
		})
	}
}

func node(b *bus.Bus, agents *trivial.Pool) {
	type seat struct {
		sync.Mutex
		answers chan struct{}
		items   chan jetstream.Msg
	}
	var seats sync.Map
	seatOf := func(thread []byte) *seat {
		s, _ := seats.LoadOrStore(string(thread), &seat{answers: make(chan struct{}, 1), items: make(chan jetstream.Msg, 2)})
		return s.(*seat)
	}
	must(b.Conn.Subscribe("belay.orders.n.answer", func(msg *nats.Msg) { seatOf(msg.Data).answers <- struct{}{} }))
	consume(b, contracts.StreamRuns, jetstream.ConsumerConfig{Durable: "n", MaxAckPending: -1}, func(msg jetstream.Msg) { seatOf(msg.Data()).items <- msg })
	must(b.Conn.Subscribe("belay.orders.n.run", func(msg *nats.Msg) {
		thread, s := string(msg.Data), seatOf(msg.Data)
		report := func(body string) {
			must(b.JS.Publish(ctx, "belay.report.p."+thread+".n", []byte(body)))
			<-s.answers
		}
		go func() {
			s.Lock()
			defer s.Unlock()
			report("claim")
			report(must(agents.Prompt(thread, trivial.Answer)))
			check((<-s.items).Ack())
		}()
	}))
	check(b.Conn.Flush())
}

func consume(b *bus.Bus, stream string, config jetstream.ConsumerConfig, handle jetstream.MessageHandler) {
	must(must(b.Consumer(ctx, stream, config)).Consume(handle))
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
