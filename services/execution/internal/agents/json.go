package agents

import (
	"encoding/json"
	"fmt"
)

// setMember sets config[key][name] to a JSON value.
func setMember(config map[string]json.RawMessage, key, name, value string) error {
	members, err := parseObject(config[key])
	if err != nil {
		return fmt.Errorf("%q: %w", key, err)
	}
	members[name] = json.RawMessage(value)
	config[key], err = json.Marshal(members)
	return err
}

// parseObject leaves the values raw, as the order of their keys has meaning to opencode.
func parseObject(data []byte) (map[string]json.RawMessage, error) {
	object := make(map[string]json.RawMessage)
	if len(data) == 0 || string(data) == "null" {
		return object, nil
	}
	return object, json.Unmarshal(data, &object)
}

// addToList appends to the list of strings at config[key][name].
func addToList(config map[string]json.RawMessage, key, name string, values ...string) error {
	members, err := parseObject(config[key])
	list := []string{}
	if err == nil && members[name] != nil {
		err = json.Unmarshal(members[name], &list)
	}
	if err != nil {
		return fmt.Errorf("%q: %w", key, err)
	}
	longer, _ := json.Marshal(append(list, values...)) // Strings always encode.
	return setMember(config, key, name, string(longer))
}
