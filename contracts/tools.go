package contracts

import "slices"

// AskPerson is the tool with which any agent can put a question to people.
const AskPerson = "ask_person"

// ownTools are those that Belay offers every agent.
var ownTools = []string{AskPerson, "start_task", "check_task", "wait_task", "message_task", "stop_task"}

// Tool is a tool that the thread's client executes. A call of it becomes a
// request, whose answer is the result.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// InputSchema is a JSON Schema of type object. By default, any object will do.
	InputSchema Value `json:"input_schema,omitempty"`
	// OutputSchema is a JSON Schema that the answer must match.
	OutputSchema Value `json:"output_schema,omitempty"`
}

func checkTools(tools []Tool) *Refusal {
	// Models take 64 characters, and agents put the server's name in front.
	const longestName = 48
	names, size, left := slices.Clone(ownTools), 0, newAllowance()
	for _, tool := range tools {
		size += len(tool.Description) + len(tool.InputSchema) + len(tool.OutputSchema)
		switch no := CheckName("tool", tool.Name); {
		case no != nil:
			return no
		case len(tool.Name) > longestName:
			return Refuse(CodeTooLarge, "the name of tool %s is too long: use at most %d characters", tool.Name, longestName)
		case slices.Contains(names, tool.Name):
			return Refuse(CodeInvalid, "the thread has a tool named %s already: choose another name", tool.Name)
		case len(names)-len(ownTools) >= MaxTools || size > MaxToolBytes:
			return Refuse(CodeTooLarge, "a thread has at most %d tools, of %d KiB together", MaxTools, MaxToolBytes>>10)
		}
		if no := tool.checkSchemas(left); no != nil {
			return no
		}
		names = append(names, tool.Name)
	}
	return nil
}

func (t Tool) checkSchemas(left *allowance) *Refusal {
	if t.InputSchema != "" && string(jsonField(t.InputSchema.text(), "type")) != `"object"` {
		return Refuse(CodeInvalid, `the input_schema of tool %s must have "type": "object"`, t.Name)
	}
	for i, schema := range []Value{t.InputSchema, t.OutputSchema} {
		if schema == "" {
			continue
		}
		if err := left.admit(schema); err != nil {
			return Refuse(CodeInvalid, "the %s of tool %s is no usable JSON Schema: %v", []string{"input_schema", "output_schema"}[i], t.Name, err)
		}
	}
	return nil
}
