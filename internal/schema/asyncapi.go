package schema

import (
	"reflect"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// tree is a JSON object.
type tree = map[string]any

// schemasFile is where the AsyncAPI document looks for the schemas.
const schemasFile = "schemas.json"

// records are the bodies that travel on no public subject: the values in buckets,
// and what an agent is told of its tasks.
var records = []any{contracts.StopMarker{}, contracts.Lease{}, contracts.Node{}, contracts.Drain{}, contracts.Task{}}

var anyThread = contracts.Ref{Project: "{project}", Thread: "{thread}"}

// subjects collects the parts of the AsyncAPI document.
type subjects struct {
	set                            *Set
	channels, operations, messages tree
	// replies are the messages of the inbox.
	replies tree
}

// Documents returns the JSON Schemas of package contracts, and the AsyncAPI
// document that refers to them.
func Documents() (schemas, asyncAPI map[string]any, err error) {
	s := subjects{set: NewSet("#/definitions/"), channels: tree{}, operations: tree{}, messages: tree{}, replies: tree{}}
	for _, spec := range contracts.Verbs() {
		if spec.Command {
			s.command(spec.Verb, spec.Body)
		} else {
			s.query(spec)
		}
	}
	s.commits("events", contracts.EventsSubject(anyThread), "The journal, in the stream "+contracts.StreamEvents)
	s.commits("live", contracts.LiveSubject(anyThread), "Each commit once it is stored. Fill a gap with api.events")
	s.channels["inbox"] = tree{
		"address": nil, "messages": s.replies,
		"description": "The sender's inbox, under " + contracts.ReplyPrefix(anyThread.Project) +
			" or, where its credentials allow, _INBOX.",
	}
	for _, record := range records {
		s.set.Refer(reflect.TypeOf(record), Output)
	}

	const description = "Belay's NATS subjects, with the operations as a client sees them. " +
		"A request may also be MessagePack, and its reply then is too. " + IgnoreUnknown
	server := tree{"protocol": "nats", "host": "{host}", "variables": tree{"host": tree{"default": "127.0.0.1:4222"}}}
	// Draft 7 is the one that AsyncAPI's tools read.
	schemas = tree{
		"$schema": "http://json-schema.org/draft-07/schema#", "title": "Belay", "definitions": s.set.Definitions,
	}
	return schemas, tree{
		"asyncapi":           "3.0.0",
		"info":               tree{"title": "Belay", "version": "1", "description": description},
		"defaultContentType": "application/json",
		"servers":            tree{"nats": server},
		"channels":           s.channels,
		"operations":         s.operations,
		"components": tree{"messages": s.messages, "parameters": tree{
			"project": tree{"description": "The project's name", "examples": []string{contracts.DefaultProject}},
			"thread":  tree{"description": "The thread's name, which its first sender chooses"},
		}},
	}, s.set.Err()
}

func (s subjects) command(verb contracts.Verb, body reflect.Type) {
	message, receipt := s.message(body, Input), s.message(reflect.TypeFor[contracts.Receipt](), Output)
	s.operation("api."+string(verb), "send", contracts.APISubject(anyThread, verb),
		noteOn(body).Text, message)["reply"] = s.reply(receipt)

	stored := s.reply(receipt)
	stored["address"] = tree{"location": "$message.header#/" + contracts.HeaderReplyTo}
	s.operation("cmd."+string(verb), "send", contracts.CommandSubject(anyThread, verb),
		noteOn(body).Text+" It is stored even while every service is down.", message)["reply"] = stored
}

func (s subjects) query(spec contracts.VerbSpec) {
	body, answer := s.message(spec.Body, Input), s.message(spec.Answer, Output)
	refusal := s.message(reflect.TypeFor[contracts.Receipt](), Output)
	subject := spec.Subject(anyThread)
	id := strings.Split(subject, ".")[1] + "." + string(spec.Verb)
	s.operation(id, "send", subject, spec.Summary+". A refusal is a Receipt.", body)["reply"] = s.reply(answer, refusal)
}

func (s subjects) commits(id, subject, summary string) {
	commit := s.message(reflect.TypeFor[contracts.Commit](), Output)
	message := s.messages[commit].(tree)
	message["contentType"], message["summary"] = "application/msgpack", "Its times are MessagePack timestamps."
	message["headers"] = tree{"type": "object", "properties": tree{
		contracts.HeaderEvents: tree{"type": "string", "description": "The types of its events"},
	}}
	s.operation(id, "receive", subject, summary+".", commit)
}

// operation adds a channel with one message, and what a client does on it.
func (s subjects) operation(id, action, subject, description, message string) tree {
	parameters := tree{}
	for token := range strings.SplitSeq(subject, ".") {
		if name := strings.Trim(token, "{}"); name != token {
			parameters[name] = ref("#/components/parameters/" + name)
		}
	}
	messages := tree{message: ref("#/components/messages/" + message)}
	s.channels[id] = tree{"address": subject, "parameters": parameters, "messages": messages}
	op := tree{"action": action, "description": description, "channel": ref("#/channels/" + id)}
	s.operations[id] = op
	return op
}

func (s subjects) reply(messages ...string) tree {
	var refs []tree
	for _, name := range messages {
		s.replies[name] = ref("#/components/messages/" + name)
		refs = append(refs, ref("#/channels/inbox/messages/"+name))
	}
	return tree{"channel": ref("#/channels/inbox"), "messages": refs}
}

// message adds the message whose body is a t, and returns its name.
func (s subjects) message(t reflect.Type, d Direction) (name string) {
	name, payload := "Empty", tree{"type": "object"}
	if t != nil {
		name, payload = t.Name(), ref(schemasFile+s.set.Refer(t, d).Ref)
	}
	s.messages[name] = tree{"payload": payload}
	return name
}

func ref(to string) tree { return tree{"$ref": to} }
