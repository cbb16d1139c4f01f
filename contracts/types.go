package contracts

import "reflect"

// CommandTypes returns the struct of each command, for programs that describe the contract.
func CommandTypes() map[Verb]reflect.Type {
	types := map[Verb]reflect.Type{}
	for verb, blank := range commands {
		types[verb] = reflect.TypeOf(blank()).Elem()
	}
	return types
}

// PayloadTypes returns the struct of each event's data.
func PayloadTypes() map[EventType]reflect.Type {
	types := map[EventType]reflect.Type{}
	for name, p := range payloads {
		types[name] = reflect.TypeOf(p).Elem()
	}
	return types
}
